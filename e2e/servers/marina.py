"""A FastAPI service, or a client that calls it directly. Usage: python marina.py URL [direct]

The client prints each operation's tool, its arguments and the response. An https URL uses server.crt and server.key.
"""

import base64
import json
import ssl
import sys
from collections.abc import Iterator
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import uvicorn
from fastapi import Cookie, FastAPI, Form, Header, HTTPException, Query, Request, Response, UploadFile
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

URL = sys.argv[1]
BYTES = b"\xff\xfe\x00\x01"
app = FastAPI(generate_unique_id_function=lambda route: route.name)


class Boat(BaseModel):
    name: str
    kind: Literal["sail", "motor"] = "sail"
    tender: "Boat | None" = None


@app.get("/boats")
def list_boats(
    request: Request, response: Response, page: int = 1, tag: Annotated[list[str] | None, Query()] = None
) -> list[Any]:
    response.headers["link"] = f'<{request.url.include_query_params(page=page + 1)}>; rel="next"'
    return [page, tag]


@app.post("/boats", status_code=201)
def add_boat(boat: Boat, response: Response) -> Boat:
    response.headers["location"] = f"{URL}/boats/7"
    return boat


@app.get("/boats/{name}")
def get_boat(name: str, x_crew: Annotated[int, Header()], berth: Annotated[str, Cookie()]) -> dict[str, Any]:
    return {"name": name, "crew": x_crew, "berth": berth}


@app.delete("/boats/{name}", status_code=204)
def sink_boat(name: str) -> None:
    pass


@app.post("/login")
def log_in(user: Annotated[str, Form()], roles: Annotated[list[str], Form()]) -> dict[str, Any]:
    return {"user": user, "roles": roles}


@app.post("/papers")
async def upload(
    note: Annotated[str, Form()], scans: list[UploadFile], photo: UploadFile | None = None
) -> dict[str, Any]:
    files = [*scans, photo] if photo else scans
    return {
        "note": note,
        "files": [[file.filename, file.content_type, (await file.read()).hex()] for file in files],
    }


@app.get("/chart")
def chart(media: str) -> Response:
    return Response(BYTES, media_type=media)


@app.get("/log")
def stream_log() -> StreamingResponse:
    lines: Iterator[str] = (json.dumps({"knots": knots}) + "\n" for knots in range(3))
    return StreamingResponse(lines, media_type="application/x-ndjson")


@app.get("/lock")
def lock() -> None:
    raise HTTPException(429, "closed", headers={"Retry-After": "30"})


def call_directly() -> Iterator[dict[str, Any]]:
    import httpx2

    client = httpx2.Client(base_url=URL, verify=ssl.create_default_context(cafile="server.crt"))
    encoded = base64.b64encode(BYTES).decode()
    boat = {"name": "Ærø", "tender": {"name": "Dinghy", "kind": "motor"}}
    query = {"page": 2, "tag": ["a b", "&"]}
    form = {"user": "a+b=c", "roles": ["x", "y"]}
    papers = {
        "note": "é",
        "scans": [encoded, encoded],
        "photo": f"data:image/png;name=a%20b.png;base64,{encoded}",
    }
    files = [("scans", ("scans", BYTES, "application/octet-stream"))] * 2 + [
        ("photo", ("a b.png", BYTES, "image/png"))
    ]
    headers = {"x-crew": "3", "cookie": "berth=b4"}
    for tool, arguments, response in [
        ("list_boats", query, client.get("/boats", params=query)),
        ("add_boat", {"body": boat}, client.post("/boats", json=boat)),
        (
            "get_boat",
            {"name": "Ark ?", "x-crew": 3, "berth": "b4"},
            client.get("/boats/Ark%20%3F", headers=headers),
        ),
        ("sink_boat", {"name": "Ark"}, client.delete("/boats/Ark")),
        ("log_in", {"body": form}, client.post("/login", data=form)),
        ("upload", {"body": papers}, client.post("/papers", data={"note": "é"}, files=files)),
        ("chart", {"media": "image/png"}, client.get("/chart?media=image/png")),
        ("chart", {"media": "application/pdf"}, client.get("/chart?media=application/pdf")),
        ("stream_log", {}, client.get("/log")),
        ("lock", {}, client.get("/lock")),
    ]:
        body = base64.b64encode(response.content).decode()
        yield {"tool": tool, "arguments": arguments, "status": response.status_code, "body": body}


if len(sys.argv) > 2:
    print(json.dumps(list(call_directly())))
else:
    parts = urlsplit(URL)
    tls: dict[str, Any] = (
        {"ssl_certfile": "server.crt", "ssl_keyfile": "server.key"} if parts.scheme == "https" else {}
    )
    uvicorn.run(app, host=str(parts.hostname), port=int(parts.port or 0), **tls)
