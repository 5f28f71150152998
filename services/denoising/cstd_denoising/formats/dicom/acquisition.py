"""What a frame's header says of how and when it was acquired."""

import re

from cstd_denoising.formats.dicom.frames import FrameAttributes, number
from cstd_denoising.formats.dicom.header import text
from cstd_denoising.formats.dicom.vendors import Private
from cstd_denoising.formats.layout import Moment

CONTENT, CARDIAC = "FrameContentSequence", "CardiacSynchronizationSequence"
# Frames that differ in one of these show another time or weighting, whatever their position.
KIND = (
    ("ImageType",),
    (CONTENT, "TemporalPositionIndex"),
    (CONTENT, "TemporalPositionIdentifier"),
    (CONTENT, "StackID"),
    ("MRModifierSequence", "InversionTimes"),
    ("MRModifierSequence", "InversionTime"),
    ("MRImageFrameTypeSequence", "FrameType"),
    ("MRImageFrameTypeSequence", "SequenceName"),
    ("MRArterialSpinLabelingSequence", "ASLContext"),
)
PRIVATE_KIND = (
    Private.PHILIPS_PHASE,
    Private.PHILIPS_LABEL,
    Private.PHILIPS_B_VALUE_NUMBER,
    Private.PHILIPS_GRADIENT_NUMBER,
    Private.PHILIPS_DIRECTION,
)
GRADIENT = (
    "MRDiffusionSequence",
    "DiffusionGradientDirectionSequence",
    "DiffusionGradientOrientation",
)
PRIVATE_GRADIENT = (
    *(Private.GE_GRADIENT_X, Private.GE_GRADIENT_Y, Private.GE_GRADIENT_Z),
    *(Private.PHILIPS_GRADIENT_X, Private.PHILIPS_GRADIENT_Y, Private.PHILIPS_GRADIENT_Z),
    Private.SIEMENS_GRADIENT,
)
GE_B_VALUE_OFFSET = 1e9  # Some releases add it.
ECHO = ("EffectiveEchoTime", "EchoTime", "EchoNumbers")


def kind(frame: FrameAttributes) -> str:
    """The same for all the slices of a volume."""
    found = [frame.get(*path) for path in KIND] + [frame.private(one) for one in PRIVATE_KIND]
    if weighting := b_value(frame):
        gradient = frame.get(*GRADIENT) or [v for a in PRIVATE_GRADIENT for v in frame.private(a)]
        # Adding 0 takes the sign off a zero.
        found.append([weighting, *(round(number([value]), 2) + 0 for value in gradient)])
    return str([[str(value) for value in one] for one in found])


def echo(frame: FrameAttributes) -> tuple[float, ...]:
    return tuple(float(value) for keyword in ECHO for value in frame.get("MREchoSequence", keyword))


def b_value(frame: FrameAttributes) -> int:
    """In s/mm². Philips and GE write 0 in scans of every other kind."""
    in_name = re.findall(r"ep_b(\d+)", text(frame.dataset, "SequenceName"))  # Siemens.
    return round(
        number(frame.get("MRDiffusionSequence", "DiffusionBValue"))
        or number(frame.private(Private.PHILIPS_B_VALUE))
        or number(frame.private(Private.GE_B_VALUE)) % GE_B_VALUE_OFFSET
        or number(frame.private(Private.SIEMENS_B_VALUE) or in_name)
    )


def is_diffusion(frame: FrameAttributes) -> bool:
    contrast = frame.get("MRImageFrameTypeSequence", "AcquisitionContrast")
    return "DIFFUSION" in frame.get("ImageType") + contrast or b_value(frame) > 0


def moment(frame: FrameAttributes) -> Moment:
    def first(group: str, *keywords: str) -> float:
        return number(value for keyword in keywords for value in frame.get(group, keyword))

    dataset = frame.dataset
    date, time = text(dataset, "AcquisitionDate"), text(dataset, "AcquisitionTime")
    if both := frame.get(CONTENT, "FrameAcquisitionDateTime") or frame.get("AcquisitionDateTime"):
        date, time = str(both[0])[:8], re.split("[+-]", str(both[0])[8:])[0]
    return Moment(
        time_point=first(CONTENT, "TemporalPositionIndex", "TemporalPositionIdentifier"),
        diffusion_volume=number(frame.private(Private.PHILIPS_DIFFUSION_ORDER)),
        acquisition=first(CONTENT, "FrameAcquisitionNumber", "AcquisitionNumber"),
        date=number([date]),
        time=number([time.replace(":", "").ljust(6, "0")]),
        trigger=first(CARDIAC, "NominalCardiacTriggerDelayTime", "TriggerTime"),
        instance=number(frame.get("InstanceNumber")),
        frame=number(frame.get("ConcatenationFrameOffsetNumber")) + frame.frame,
    )
