"""ImageNet weights: from a folder, or from Hugging Face the first time that they are needed."""

from pathlib import Path
from typing import NamedTuple

from cstd_denoising.settings import Settings
from cstd_shared.library_codes import LibraryCode

FILE = "model.safetensors"


class Published(NamedTuple):
    repository: str
    revision: str
    """Pinned, since other weights would not fit the vectors in users' libraries."""


RESNET50 = Published("timm/resnet50.a1_in1k", "767268603ca0cb0bfe326fa87277f19c419566ef")
VGG16 = Published("timm/vgg16.tv_in1k", "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f")


def pretrained(model: Published, folder: Path | None = None) -> Path:
    if folder is not None:
        if not (folder / FILE).is_file():
            raise LibraryCode.NO_PRETRAINED.error(f"{folder} lacks {FILE} of {model.repository}.")
        return folder / FILE
    from huggingface_hub import hf_hub_download  # It loads slowly, and many starts don't need it.

    try:
        return Path(hf_hub_download(model.repository, FILE, revision=model.revision))
    except Exception as error:
        detail = (
            f"{model.repository} cannot be fetched from huggingface.co ({type(error).__name__})."
            " A site without internet names a folder that holds ResNet50 in CSTD_RESNET_DIR."
        )
        raise LibraryCode.NO_PRETRAINED.error(detail) from error


if __name__ == "__main__":
    print(pretrained(RESNET50, Settings().resnet_dir).parent)
