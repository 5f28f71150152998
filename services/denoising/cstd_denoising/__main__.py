from cstd_denoising.api.app import create_app
from cstd_denoising.settings import Settings
from cstd_shared.service import run

run(Settings, create_app)
