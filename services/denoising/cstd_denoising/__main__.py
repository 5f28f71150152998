from fastapi import FastAPI

from cstd_denoising.runtime import starting_service
from cstd_denoising.settings import Settings
from cstd_shared.service import run


def create_app(settings: Settings) -> FastAPI:
    with starting_service():
        from cstd_denoising.api import app

        return app.create_app(settings)


run(Settings, create_app)
