"""The dashboard's addresses. Only the page's own files, which say nothing of any job, are served without the token."""

import asyncio
import functools
import json
import logging
import shlex
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from importlib import resources
from typing import Any, TypeVar

import grpc
from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from oarlock_proto.v1 import training_pb2 as pb
from oarlock_services.monitoring.downloads import Downloads
from oarlock_services.monitoring.views import Views
from oarlock_services.rpc.access import Tokens
from oarlock_services.rpc.control import JobControl
from oarlock_services.rpc.refusals import refusal
from oarlock_services.store.database import JobStore

T = TypeVar("T")

ANSWER_SECONDS = 10.0
_STATUSES = {
    grpc.StatusCode.INVALID_ARGUMENT: 400,
    grpc.StatusCode.PERMISSION_DENIED: 403,
    grpc.StatusCode.NOT_FOUND: 404,
    grpc.StatusCode.FAILED_PRECONDITION: 409,
    grpc.StatusCode.RESOURCE_EXHAUSTED: 429,
}
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    # With trusted types required and no policy to make them, the browser itself refuses to turn text into markup.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
    "Server": "Oarlock",
}


Answer = Callable[[web.Request, pb.User], Any]
Action = Callable[[web.Request, pb.User, dict[str, Any]], Any]


def application(
    views: Views, registry: CollectorRegistry, tokens: Tokens, control: JobControl, store: JobStore
) -> web.Application:
    # Threads of their own, so that the page stays current while a change waits for the dispatcher, or a disk is slow.
    changing, sending = ThreadPoolExecutor(2, "dashboard-change"), ThreadPoolExecutor(2, "dashboard-download")
    downloads = Downloads(store, tokens, sending)

    def caller_of(request: web.Request) -> pb.User:
        if (caller := tokens.caller(request.headers.get("Authorization", ""))) is None:
            raise web.HTTPUnauthorized(text="The token is missing or wrong.", headers={"WWW-Authenticate": "Bearer"})
        return caller

    def reading(answer: Answer) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            return await _in_a_thread(None, functools.partial(answer, request, caller_of(request)))

        return handle

    def acting(action: Action, threads: Executor | None) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            caller, body = caller_of(request), await request.read()
            return await _in_a_thread(threads, lambda: action(request, caller, _object(body)))

        return handle

    def metrics(request: web.Request, caller: pb.User) -> web.Response:
        encode, content_type = choose_encoder("")
        return web.Response(body=encode(registry), headers={"Content-Type": content_type})

    def resume(request: web.Request, caller: pb.User, body: dict[str, Any]) -> None:
        control.resume(caller, _changes(store, _id(request), body))

    def ticket(request: web.Request, caller: pb.User, body: dict[str, Any]) -> dict[str, str]:
        key = downloads.ticket(request.headers["Authorization"], _id(request), _field(body, "name", str))
        return {"address": f"download/{key}"}

    answers: dict[str, Answer] = {
        "/metrics": metrics,
        "/api/overview": lambda request, caller: views.overview(caller),
        "/api/find": lambda request, _: views.find(request.query.get("id", "")),
        "/api/sweeps": lambda request, _: views.sweeps(_number(request, "before")),
        "/api/sweeps/{id}": lambda request, caller: views.sweep(_id(request), caller),
        "/api/jobs": lambda request, _: views.jobs(request.query.get("search", ""), _number(request, "before")),
        "/api/jobs/{id}": lambda request, caller: views.job(_id(request), caller),
        "/api/jobs/{id}/curves": lambda request, _: views.curves(_id(request)),
        "/api/jobs/{id}/log": lambda request, _: views.log(_id(request), _number(request, "after") or 0),
        "/api/jobs/{id}/files": lambda request, _: views.files(_id(request), request.query.get("search", "")),
    }
    changes: dict[str, Action] = {
        # The page sees the job end as it refreshes.
        "/api/jobs/{id}/cancel": lambda request, caller, _: control.cancel(caller, _id(request), wait=False),
        "/api/sweeps/{id}/cancel": lambda request, caller, _: control.cancel_sweep(caller, _id(request), wait=False),
        "/api/jobs/{id}/resume": resume,
    }

    async def stop_threads(app: web.Application) -> None:
        for threads in (changing, sending):
            threads.shutdown(wait=False, cancel_futures=True)

    app = web.Application()
    app.on_response_prepare.append(_add_headers)
    app.on_cleanup.append(stop_threads)
    app.add_routes(web.get(path, reading(answer)) for path, answer in answers.items())
    app.add_routes(web.post(path, acting(action, changing)) for path, action in changes.items())
    app.router.add_post("/api/jobs/{id}/download", acting(ticket, sending))
    app.router.add_get("/download/{ticket}", downloads.send, allow_head=False)
    for file in resources.files(__package__).joinpath("page").iterdir():
        if content_type := _TYPES.get(file.name.rpartition(".")[2]):
            app.router.add_get("/" + file.name.removesuffix("index.html"), _fixed(file.read_bytes(), content_type))
    return app


async def _in_a_thread(threads: Executor | None, answer: Callable[[], Any]) -> web.Response:
    def respond() -> web.Response:
        return value if isinstance(value := answer(), web.Response) else _json(value)

    try:
        return await asyncio.wait_for(asyncio.get_running_loop().run_in_executor(threads, respond), ANSWER_SECONDS)
    except TimeoutError:
        raise web.HTTPServiceUnavailable(text="The server is too busy to answer.") from None
    except Exception as error:
        if refused := refusal(error):
            return web.Response(status=_STATUSES[refused[0]], text=refused[1])
        logging.exception("The dashboard could not answer.")
        raise web.HTTPInternalServerError(text="The server failed. Its log says why.") from None


def _changes(store: JobStore, job_id: str, body: dict[str, Any]) -> pb.ResumeJobRequest:
    changes = pb.ResumeJobRequest(job_id=job_id, epochs=_field(body, "epochs", int))
    if (line := _field(body, "arguments", str)) is not None:
        try:
            words = shlex.split(line)
        except ValueError as error:
            raise ValueError(f"The arguments cannot be split as a shell would: {error}.") from None
        # The page was shown $NAME wherever an argument held a variable's value.
        real = dict(zip(store.job(job_id).script.arguments, store.request(job_id).script.arguments))
        changes.arguments.CopyFrom(pb.Arguments(words=[real.get(word, word) for word in words]))
    return changes


def _id(request: web.Request) -> str:
    return request.match_info["id"]


def _object(body: bytes) -> dict[str, Any]:
    if not isinstance(value := json.loads(body or "{}"), dict):
        raise ValueError("The body must be a JSON object.")
    return value


def _field(body: dict[str, Any], name: str, kind: type[T]) -> T | None:
    if (value := body.get(name)) is not None and type(value) is not kind:
        raise ValueError(f"{name!r} must be {'a whole number' if kind is int else 'text'}.")
    return value


def _number(request: web.Request, name: str) -> int | None:
    text = request.query.get(name, "")
    if text and not (text.isdecimal() and len(text) < 19):
        raise ValueError(f"{name!r} must be a whole number from an earlier answer.")
    return int(text) if text else None


def _json(value: Any) -> web.Response:
    return web.json_response(text=json.dumps(value, separators=(",", ":")))


def _fixed(body: bytes, content_type: str) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        return web.Response(body=body, content_type=content_type, charset="utf-8")

    return handle


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
