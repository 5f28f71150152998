from cstd_retrieval.api import create_app
from cstd_retrieval.settings import Settings
from cstd_shared.service import run

run(Settings, create_app)
