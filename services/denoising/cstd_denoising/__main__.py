import gc

gc.disable()  # Each collection would go over all that torch has loaded so far. `run` resumes them.

from cstd_denoising.api.app import create_app  # noqa: E402
from cstd_denoising.settings import Settings  # noqa: E402
from cstd_shared.service import run  # noqa: E402

run(Settings, create_app)
