"""Serves harbor.proto, or calls it directly. Usage: python harbor.py URL [CALLS]

CALLS is a JSON list of methods with their requests. An https URL uses server.crt and server.key.
"""

import json
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import json_format
from grpc_reflection.v1alpha import reflection

messages, services = grpc.protos_and_services("harbor.proto")
cargo = grpc.protos("cargo.proto")
receipt = grpc.protos("receipt.proto")
scheme, address = sys.argv[1].split("://")
certificate = Path("server.crt").read_bytes()


class Harbor(services.HarborServicer):
    def Echo(self, parcel: Any, context: grpc.ServicerContext) -> Any:
        return parcel

    def Issue(self, parcel: Any, context: grpc.ServicerContext) -> Any:
        paid = receipt.Receipt()
        paid.paid_for.Pack(cargo.Ticket(seat=3))
        parcel.content.Pack(paid)
        parcel.notes["first"].text = "paid"
        return parcel

    def Seal(self, parcel: Any, context: grpc.ServicerContext) -> Any:
        parcel.content.type_url = "type.googleapis.com/acme.Unknown"
        parcel.content.value = b"\x08\x01"
        for _ in range(parcel.weight):
            parcel.content.Pack(messages.Parcel(content=parcel.content))
        return parcel

    def Unload(self, parcel: Any, context: grpc.ServicerContext) -> Iterator[Any]:
        return (messages.Parcel(weight=size, content=parcel.content) for size in parcel.sizes)


def serve() -> None:
    server = grpc.server(ThreadPoolExecutor(4))
    services.add_HarborServicer_to_server(Harbor(), server)
    reflection.enable_server_reflection(["acme.harbor.Harbor", "acme.harbor.Undescribed"], server)
    if scheme == "https":
        key = Path("server.key").read_bytes()
        server.add_secure_port(address, grpc.ssl_server_credentials([(key, certificate)]))
    else:
        server.add_insecure_port(address)
    server.start()
    print("listening", flush=True)
    server.wait_for_termination()


def as_json(parcel: Any) -> Any:
    return json_format.MessageToDict(parcel, always_print_fields_with_no_presence=True)


def call(method: str, request: Any) -> Any:
    if scheme == "https":
        channel = grpc.secure_channel(address, grpc.ssl_channel_credentials(certificate))
    else:
        channel = grpc.insecure_channel(address)
    answer = getattr(services.HarborStub(channel), method)(json_format.ParseDict(request, messages.Parcel()))
    return as_json(answer) if isinstance(answer, messages.Parcel) else [as_json(parcel) for parcel in answer]


if len(sys.argv) > 2:
    print(json.dumps([call(method, request) for method, request in json.loads(sys.argv[2])]))
else:
    serve()
