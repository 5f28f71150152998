"""The private attributes that are read."""

from enum import Enum

PHILIPS_FRAME, SIEMENS_FRAME = 0x2005140F, 0x002111FE
"""Sequences that hold a frame's private attributes in an Enhanced object."""


class Private(Enum):
    """A member is a word of its Manufacturer, and its tag. Exports often drop private creators."""

    GE_SEQUENCE = "GE", 0x0019109C
    GE_GRADIENT_X = "GE", 0x001910BB
    GE_GRADIENT_Y = "GE", 0x001910BC
    GE_GRADIENT_Z = "GE", 0x001910BD
    GE_COMPONENT = "GE", 0x0043102F
    GE_B_VALUE = "GE", 0x00431039
    GE_AI = "GE", 0x004310CA
    PHILIPS_IMAGE_TYPE = "PHILIPS", 0x00080008  # Its copy for one frame.
    PHILIPS_B_VALUE = "PHILIPS", 0x20011003
    PHILIPS_DIRECTION = "PHILIPS", 0x20011004
    PHILIPS_PHASE = "PHILIPS", 0x20011008
    PHILIPS_GRADIENT_X = "PHILIPS", 0x200510B0
    PHILIPS_GRADIENT_Y = "PHILIPS", 0x200510B1
    PHILIPS_GRADIENT_Z = "PHILIPS", 0x200510B2
    PHILIPS_ACCELERATION = "PHILIPS", 0x20051110
    PHILIPS_B_VALUE_NUMBER = "PHILIPS", 0x20051412
    PHILIPS_GRADIENT_NUMBER = "PHILIPS", 0x20051413
    PHILIPS_LABEL = "PHILIPS", 0x20051429
    PHILIPS_DIFFUSION_ORDER = "PHILIPS", 0x20051596
    SIEMENS_TILES = "SIEMENS", 0x0019100A
    SIEMENS_B_VALUE = "SIEMENS", 0x0019100C
    SIEMENS_GRADIENT = "SIEMENS", 0x0019100E
    SIEMENS_IMAGE_TYPE = "SIEMENS", 0x00211175

    def __init__(self, maker: str, tag: int) -> None:
        self.maker, self.tag = maker, tag


BINARY = {
    Private.GE_COMPONENT: "<i2",
    Private.PHILIPS_B_VALUE: "<f4",
    Private.PHILIPS_GRADIENT_X: "<f4",
    Private.PHILIPS_GRADIENT_Y: "<f4",
    Private.PHILIPS_GRADIENT_Z: "<f4",
    Private.SIEMENS_TILES: "<u2",
    Private.SIEMENS_GRADIENT: "<f8",
}
"""Implicit VR leaves a private value as bytes. Those of the others are text."""
