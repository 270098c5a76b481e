(lambda (exchange)
  ;; Reads a request from the file EXCHANGE, and replaces it with {"Ok": ...} or {"Err": ...}.
  (let* ((request (with-temp-buffer
                    (let ((coding-system-for-read 'utf-8-unix))
                      (insert-file-contents exchange))
                    (json-parse-buffer :object-type 'alist :null-object nil)))
         (root (alist-get 'root request))
         (action (intern (alist-get 'action request)))
         (describe
          (lambda ()
            `((name . ,(buffer-name))
              (path . ,(file-relative-name (file-truename buffer-file-name) root))
              (mode . ,(symbol-name major-mode))
              (line . ,(line-number-at-pos nil t))
              (modified . ,(if (buffer-modified-p) t :false)))))
         (buffers
          (lambda ()
            (vconcat
             (mapcan (lambda (buffer)
                       (with-current-buffer buffer
                         (and buffer-file-name
                              (not (file-remote-p buffer-file-name))
                              (file-in-directory-p buffer-file-name root)
                              (list (funcall describe)))))
                     (buffer-list)))))
         (go-to
          (lambda (line)
            (widen)
            (when (> line (line-number-at-pos (point-max)))
              (error "The file has only %d lines" (count-lines (point-min) (point-max))))
            (goto-char (point-min))
            (forward-line (1- line))))
         (visit
          (lambda ()
            ;; A file's own text must not run code.
            (let ((enable-local-variables :safe)
                  (enable-local-eval nil)
                  (path (alist-get 'path request)))
              (with-current-buffer (or (find-buffer-visiting path) (find-file-noselect path t))
                (unless (verify-visited-file-modtime)
                  (cond ((not (buffer-modified-p)) (revert-buffer t t t))
                        ((not (eq action 'show))
                         (error "The file has changed both on disk and in Emacs; settle that in Emacs"))))
                (when (eq action 'show) (pop-to-buffer-same-window (current-buffer)))
                (when (alist-get 'line request) (funcall go-to (alist-get 'line request)))
                (pcase action
                  ('insert (undo-boundary) (insert (alist-get 'text request)) (undo-boundary))
                  ('save (save-buffer)))
                (funcall describe)))))
         (evaluate
          (lambda ()
            (let ((forms (read (concat "(progn " (alist-get 'code request) "\n)"))))
              (truncate-string-to-width (prin1-to-string (eval forms t)) 1000000 nil nil "..."))))
         (answer
          (condition-case failure
              ;; A question in the minibuffer would hold up Emacs until someone saw it.
              (let ((inhibit-interaction t))
                `((Ok . ,(funcall (pcase action ('buffers buffers) ('eval evaluate) (_ visit))))))
            (error `((Err . ,(error-message-string failure)))))))
    (when (file-exists-p exchange)
      (let ((coding-system-for-write 'utf-8-unix))
        (write-region (json-serialize answer) nil exchange nil 'quiet)))
    nil))
