"""Runs a command on a terminal of 60 columns, and prints what it wrote.

Usage: python terminal.py UNTIL COMMAND...
The command is ended once it has written UNTIL, unless that is empty.
"""

import contextlib
import os
import subprocess
import sys
import termios

until, command = sys.argv[1].encode(), sys.argv[2:]
ours, theirs = os.openpty()
termios.tcsetwinsize(theirs, (24, 60))
process = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs)
os.close(theirs)
written = b""
# A terminal that has been closed gives an error, not an end of file.
with contextlib.suppress(OSError):
    while not (until and until in written) and (chunk := os.read(ours, 4096)):
        written += chunk
process.kill()
sys.stdout.buffer.write(written)
