"""4-D series whose truth is known, made from a T1-weighted brain, and the fits that recover it.

A series is (volumes, slices, H, W). A map, such as the anatomy, is (slices, H, W).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage, special

from cstd.simulation.scanner import Protocol, Simulated, simulate
from cstd_denoising.imaging.intensity import Pixels
from cstd_denoising.imaging.masks import Mask

Values = NDArray[np.float64]
# Each of these gives fluid, grey matter and white matter, as they are at 3 T.
T1_WEIGHTED = (0.3, 0.68, 0.92)  # Of bright tissue.
DENSITY = (1.0, 0.8, 0.7)
T1 = (3500, 1400, 850)  # Milliseconds.
T2 = (600, 95, 70)
DIFFUSIVITY = (3.0e-3, 0.85e-3, 0.72e-3)  # mm²/s.
ANISOTROPY = (0.0, 0.13, 0.55)
UPTAKE = (0.0, 0.7, 0.3)  # Of a contrast agent, as a share of the signal before it.
ECHO_TIME = 80  # Of an echo-planar image.


class Gradients(NamedTuple):
    values: Values
    """(volumes,): b in s/mm²."""
    directions: Values
    """(volumes, 3)."""

    @classmethod
    def shell(cls, count: int, b: float = 1000) -> "Gradients":
        """One volume in 16 has b=0, from the first on. The rest spiral over a hemisphere."""
        weighted = np.arange(count) % 16 > 0
        steps = weighted.cumsum() - 0.5
        height, turn = steps / weighted.sum(), np.pi * (1 + 5**0.5) * steps
        radius = np.sqrt(1 - height**2)
        return cls(
            np.where(weighted, float(b), 0.0),
            np.stack([radius * np.cos(turn), radius * np.sin(turn), height], 1),
        )

    @classmethod
    def clinical(cls, count: int) -> "Gradients":
        """As for a prostate: b=0, then three directions at b=400 and at b=800, over and over."""
        steps = np.arange(count) - 1
        values = np.where(steps < 0, 0.0, 400.0 * (1 + steps // 3 % 2))
        return cls(values, np.eye(3)[steps % 3])

    @property
    def design(self) -> Values:
        """(volumes, 3, 3): what multiplies the tensor in the signal's exponent."""
        return np.asarray(np.einsum("v,vi,vj->vij", self.values, self.directions, self.directions))


class Brain:
    """Its maps may be changed, to paint a lesion, before a series is made from them."""

    def __init__(self, anatomy: Pixels, seed: int = 0) -> None:
        """`anatomy` is T1-weighted and without a skull, with bright tissue at 1."""
        self._anatomy, self._rng = anatomy, np.random.default_rng(seed)
        depth = ndimage.gaussian_filter((anatomy > 0.1).astype(float), (0, 0.5, 0.5))
        self.density = depth * self._map(DENSITY, 0.03)
        self.t1, self.t2 = (1 / self._map(np.reciprocal(t, dtype=float), 0.04) for t in (T1, T2))
        self.diffusivity = self._map(DIFFUSIVITY, 0.05)
        self.anisotropy = self._map(ANISOTROPY, 0.25).clip(0, 0.9)
        self.uptake = self._map(UPTAKE, 0.2)
        # Fibres run along the anatomy's contours, and so turn sharply where those do.
        across = np.stack(
            [ndimage.gaussian_filter(anatomy, 1, o) for o in np.eye(3, dtype=int)], -1
        )
        course = np.stack([self._field(5) for _ in range(3)], -1)
        fibres = np.cross(across, course) + 0.01 * course
        self.fibres = fibres / np.linalg.norm(fibres, axis=-1, keepdims=True)

    @property
    def inside(self) -> Mask:
        return np.asarray(self.density > 0.3)

    @property
    def tissues(self) -> dict[str, Mask]:
        inside = ndimage.minimum_filter(self._anatomy, (1, 3, 3)) > 0.1
        pairs = zip(("fluid", "grey", "white"), T1_WEIGHTED, strict=True)
        return {name: inside & (np.abs(self._anatomy - value) < 0.09) for name, value in pairs}

    def diffusion(self, gradients: Gradients) -> Pixels:
        """Each voxel has one tensor, which is symmetric about its fibre."""
        excess = self.anisotropy / np.sqrt(3 - 2 * self.anisotropy**2)
        cosines = np.moveaxis(self.fibres @ gradients.directions.T, -1, 0)
        along = self.diffusivity * (1 - excess + 3 * excess * cosines**2)
        return _series(self._echo_planar() * np.exp(-_by_volume(gradients.values) * along))

    def resting(self, count: int) -> Pixels:
        """fMRI with no task: a drift, and three networks that fluctuate by half a percent."""
        courses = ndimage.gaussian_filter1d(self._rng.standard_normal((3, count)), 1)
        change = sum(0.01 * _by_volume(course) * self._field(4) for course in courses)
        return _series(self._echo_planar() * (change + _by_volume(np.linspace(1, 0.99, count))))

    def enhancing(self, count: int) -> Pixels:
        """DCE, in which the agent arrives after a fifth of the volumes and stays."""
        arrived = 1 - np.exp(-5 * np.linspace(-0.2, 0.8, count).clip(min=0))
        before = self.density * (1 - np.exp(-600 / self.t1))
        return _series(before * (1 + self.uptake * _by_volume(arrived)))

    def echoes(self, times: ArrayLike) -> Pixels:
        return _series(self.density * np.exp(-_by_volume(times) / self.t2))

    def inversions(self, times: ArrayLike) -> Pixels:
        return _series(self.density * np.abs(1 - 2 * np.exp(-_by_volume(times) / self.t1)))

    def _echo_planar(self) -> Values:
        return np.asarray(self.density * np.exp(-ECHO_TIME / self.t2))

    def _map(self, by_tissue: ArrayLike, texture: float) -> Values:
        even = np.interp(self._anatomy, T1_WEIGHTED, np.asarray(by_tissue))
        return np.asarray(even * np.exp(texture * self._field(1.2)))

    def _field(self, width: float) -> Values:
        smooth = ndimage.gaussian_filter(self._rng.standard_normal(self._anatomy.shape), width)
        return np.asarray((smooth - smooth.mean()) / smooth.std())


def scanned(series: Pixels, protocol: Protocol, seed: int = 0) -> Simulated:
    """All volumes have the same noise map."""
    scan = simulate(series.reshape(-1, *series.shape[2:]), protocol, seed)
    noisy, signal = (images.reshape(series.shape) for images in (scan.noisy, scan.signal))
    return scan._replace(noisy=noisy, signal=signal)


def mean_magnitude(scan: Simulated) -> Pixels:
    """What endless averaging would show: the signal, lifted by the floor."""
    coils = scan.floor**2 / 2
    lifted = special.hyp1f1(-0.5, coils, -np.square(scan.signal / scan.level, dtype=float) / 2)
    return np.asarray(scan.level * 2**0.5 * special.poch(coils, 0.5) * lifted, np.float32)


def fitted_tensors(signals: Pixels, gradients: Gradients) -> tuple[Values, Values]:
    """(volumes, voxels) to each voxel's mean diffusivity and FA, by least squares on the log."""
    design = np.column_stack([-gradients.design.reshape(-1, 9), np.ones(len(signals))])
    tensors = (np.linalg.pinv(design) @ np.log(signals.clip(min=1e-6)))[:9].T.reshape(-1, 3, 3)
    values = np.linalg.eigvalsh(tensors)
    return values.mean(1), np.sqrt(1.5 * values.var(1) / np.square(values).mean(1))


def fitted_times(signals: Pixels, curves: Values, times: Values) -> Values:
    """(volumes, voxels) to the time, of (times,), whose curve of (times, volumes) fits best."""
    units = curves / np.linalg.norm(curves, axis=1, keepdims=True)
    return np.asarray(times[(units @ signals).argmax(0)])


def _by_volume(values: ArrayLike) -> Values:
    return np.asarray(values, float)[:, None, None, None]


def _series(signal: Values) -> Pixels:
    return np.asarray(signal / np.percentile(signal.max(0), 99.5), np.float32)
