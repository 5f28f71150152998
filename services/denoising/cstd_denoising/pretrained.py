"""ImageNet weights: from a folder, or from Hugging Face the first time that they are needed."""

from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache

from cstd_denoising.settings import Settings
from cstd_shared.library_codes import LibraryCode

RESNET50 = "timm/resnet50.a1_in1k"
VGG16 = "timm/vgg16.tv_in1k"
FILE = "model.safetensors"


def pretrained(repository: str, folder: Path | None = None) -> Path:
    if folder is not None:
        if not (folder / FILE).is_file():
            raise LibraryCode.NO_PRETRAINED.error(f"{folder} lacks {FILE} of {repository}.")
        return folder / FILE
    cached = try_to_load_from_cache(repository, FILE)
    try:
        return Path(cached if isinstance(cached, str) else hf_hub_download(repository, FILE))
    except Exception as error:
        detail = (
            f"{repository} cannot be fetched from huggingface.co ({type(error).__name__})."
            " A site without internet names a folder that holds ResNet50 in CSTD_RESNET_DIR."
        )
        raise LibraryCode.NO_PRETRAINED.error(detail) from error


if __name__ == "__main__":
    print(pretrained(RESNET50, Settings().resnet_dir).parent)
