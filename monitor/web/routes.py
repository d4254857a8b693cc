"""The routes."""

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from monitor.sidecar.app import Sidecar


def build_app(sidecar: Sidecar, token: str) -> Starlette:
    async def health(_: Request) -> Response:
        return PlainTextResponse(
            "ok\n" if sidecar.ready else "not watching\n", 200 if sidecar.ready else 503
        )

    async def metrics(_: Request) -> Response:
        sidecar.patrol.measure()
        return Response(
            generate_latest(sidecar.context.metrics.registry), media_type=CONTENT_TYPE_LATEST
        )

    return Starlette(routes=[Route("/healthz", health), Route("/metrics", metrics)])
