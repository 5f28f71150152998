"""What a request can ask for."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from cstd_shared.schemas import REFERENCE_ID


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)

    strength: float = Field(
        1.0,
        ge=0,
        le=1,
        description="The CSTD* blend: 0 is the source, 1 the network's output.",
        examples=[0.8],
    )
    sigma: float | None = Field(
        None,
        ge=0,
        le=1e30,
        description="The noise level in stored values, in place of the estimate.",
        examples=[25],
    )
    reference: str = Field(
        "auto",
        pattern=f"^(auto|none|{REFERENCE_ID}(,{REFERENCE_ID}){{0,7}})$",
        description="`auto` retrieves the nearest slices of other subjects; or `none`; or ids.",
        examples=["3f9a1c0b7d2e4a65"],
    )
    neighbours: bool = Field(
        True, description="Draw on the adjacent slices of a series.", examples=[False]
    )
    guide: str = Field(
        "echo",
        min_length=1,
        description="Another series of the patient to draw on: its SeriesInstanceUID, or its name "
        "in the archive. `echo` takes the other echo of a multi-echo series; `none` nothing.",
        examples=["pd.nii.gz"],
    )
    prior: str | None = Field(
        None,
        min_length=1,
        description="The patient's other exam, named as a guide is. It need not be aligned. "
        "`auto` looks for one in the library or, when pulling, in the PACS.",
        examples=["last-year.nii.gz"],
    )
    series: Literal["auto", "diffusion", "time", "none"] = Field(
        "auto",
        description="How the volumes of a 4-D series help each other. `auto` takes it for a time "
        "series unless there is evidence of diffusion; `none` is volume by volume.",
        examples=["diffusion"],
    )
    floor: Literal["auto", "keep"] = Field(
        "auto",
        description="`auto` takes out as much of the magnitude floor as the image gives evidence "
        "of. `keep` takes out none, for fits that model it themselves.",
        examples=["keep"],
    )
    subject: str | None = Field(
        None,
        min_length=1,
        description="Whose scan this is, by the name that the library knows, in place of the "
        "PatientID. That subject's slices are no references, and are where a prior is looked for.",
        examples=["volunteer-7"],
    )
    force: bool = Field(
        False,
        description="Also take lossy or vendor-denoised DICOM, and an image whose content alone "
        "suggests that it is no magnitude image.",
        examples=[True],
    )
    output: Literal["image", "noise"] = Field(
        "image",
        description="`noise` answers with the noise map, as .npy in stored values.",
        examples=["noise"],
    )
    require_retrieval: bool = Field(
        False,
        description="Answer 503 when retrieval is down, not an image made without it.",
        examples=[True],
    )

    @property
    def guide_series(self) -> str | None:
        return None if self.guide in ("echo", "none") else self.guide

    @property
    def prior_series(self) -> str | None:
        return None if self.prior == "auto" else self.prior


class ReviewOptions(Options):
    slices: Literal["all", "middle"] = Field(
        "all", description="`middle` shows one slice of each series.", examples=["middle"]
    )
    output: Literal["image"] = Field(
        "image", description="A review has the noise map too.", examples=["image"]
    )
