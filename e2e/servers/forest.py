"""Serves forest.proto. Usage: python forest.py ADDRESS reflection|plain"""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
from grpc_reflection.v1alpha import reflection

messages, services = grpc.protos_and_services("forest.proto")


class Forest(services.ForestServicer):
    def Echo(self, tree: Any, context: grpc.ServicerContext) -> Any:
        return tree

    def Grow(self, count: Any, context: grpc.ServicerContext) -> Iterator[Any]:
        return (messages.Tree(ring_count=rings) for rings in range(count.value))

    def Metadata(self, key: Any, context: grpc.ServicerContext) -> Any:
        metadata = dict(context.invocation_metadata())
        if key.value not in metadata:
            context.abort(grpc.StatusCode.NOT_FOUND, f"not in {metadata}")
        return type(key)(value=metadata[key.value])


server = grpc.server(ThreadPoolExecutor(4))
services.add_ForestServicer_to_server(Forest(), server)
if sys.argv[2] == "reflection":
    reflection.enable_server_reflection(["acme.forest.Forest", reflection.SERVICE_NAME], server)
server.add_insecure_port(sys.argv[1])
server.start()
print("listening", flush=True)
server.wait_for_termination()
