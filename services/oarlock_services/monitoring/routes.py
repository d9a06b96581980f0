"""The dashboard's addresses. Only the page's own files, which say nothing of any job, are served without the token."""

import asyncio
import json
import logging
from collections.abc import Callable
from importlib import resources
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from oarlock_services.monitoring.views import Views
from oarlock_services.rpc.access import Tokens
from oarlock_services.store.database import UnknownJobError

ANSWER_SECONDS = 10.0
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


def application(views: Views, registry: CollectorRegistry, tokens: Tokens) -> web.Application:
    def guarded(answer: Callable[[web.Request], web.Response]) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            if tokens.caller(request.headers.get("Authorization", "")) is None:
                raise web.HTTPUnauthorized(
                    text="The token is missing or wrong.", headers={"WWW-Authenticate": "Bearer"}
                )
            return await _in_a_thread(answer, request)

        return handle

    def metrics(request: web.Request) -> web.Response:
        encode, content_type = choose_encoder("")
        return web.Response(body=encode(registry), headers={"Content-Type": content_type})

    def of_job(view: Callable[[str], Any]) -> Callable[[web.Request], web.Response]:
        return lambda request: _json(view(request.match_info["id"]))

    answers: dict[str, Callable[[web.Request], web.Response]] = {
        "/metrics": metrics,
        "/api/overview": lambda request: _json(views.overview()),
        "/api/jobs": lambda request: _json(views.jobs(request.query.get("search", ""), _number(request, "before"))),
        "/api/jobs/{id}": of_job(views.job),
        "/api/jobs/{id}/curves": of_job(views.curves),
        "/api/jobs/{id}/log": lambda request: _json(
            views.log(request.match_info["id"], _number(request, "after") or 0)
        ),
    }
    app = web.Application()
    app.on_response_prepare.append(_add_headers)
    app.add_routes(web.get(path, guarded(answer)) for path, answer in answers.items())
    for file in resources.files(__package__).joinpath("page").iterdir():
        if content_type := _TYPES.get(file.name.rpartition(".")[2]):
            app.router.add_get("/" + file.name.removesuffix("index.html"), _fixed(file.read_bytes(), content_type))
    return app


async def _in_a_thread(answer: Callable[[web.Request], web.Response], request: web.Request) -> web.Response:
    try:
        return await asyncio.wait_for(asyncio.to_thread(answer, request), ANSWER_SECONDS)
    except UnknownJobError as error:
        raise web.HTTPNotFound(text=str(error)) from None
    except TimeoutError:
        raise web.HTTPServiceUnavailable(text="The server is too busy to answer.") from None
    except web.HTTPException:
        raise
    except Exception:
        logging.exception("The dashboard could not answer.")
        raise web.HTTPInternalServerError(text="The server failed. Its log says why.") from None


def _number(request: web.Request, name: str) -> int | None:
    text = request.query.get(name, "")
    if text and not (text.isdecimal() and len(text) < 19):
        raise web.HTTPBadRequest(text=f"{name!r} must be a whole number from an earlier answer.")
    return int(text) if text else None


def _json(value: Any) -> web.Response:
    return web.json_response(text=json.dumps(value, separators=(",", ":")))


def _fixed(body: bytes, content_type: str) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        return web.Response(body=body, content_type=content_type, charset="utf-8")

    return handle


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
