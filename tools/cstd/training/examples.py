"""Training examples: crops of a pack's slices, scanned anew each time, a whole batch at once."""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cstd.simulation.anatomy import displaced, recontrasted
from cstd.simulation.lesions import COUNT, draw_lesions
from cstd.simulation.phantoms import draw_phantom
from cstd.simulation.protocols import draw_protocols, quantile, saved
from cstd.simulation.sampler import Sampler
from cstd.simulation.scanner import Protocol, acquire, depth_in_body
from cstd.training.crops import Slices, View
from cstd.training.overlays import THIN_SLICES, overlaid, resliced
from cstd.training.pack import Pack
from cstd_denoising.imaging.neighbours import STEPS, closeness
from cstd_denoising.network.noise import RICIAN_FLOOR, Noise
from cstd_denoising.network.planes import AlignedImages
from cstd_denoising.network.second_pass import Overlay

Kind = Literal["alone", "neighbours", "guide", "both", "reference", "twin", "resliced", "prior"]

CROP = 128
LARGE_MATRIX = 256
SLICES_A_STACK = 40  # A longer stack is drawn from no more often than one of this length.
PHANTOM_SHARE, SLICES_A_PHANTOM = 0.07, 12
LESION_SHARE = 0.42
# Less added noise than this, and the networks would learn to leave the slice's own noise alone.
OVER_OWN_NOISE = 1.3
AIR_WEIGHT, LESION_WEIGHT = 0.1, 11.0
NEW_LESION_WEIGHT = 20.0  # On top, where the overlay lacks it.
# Where only another image has a lesion. To copy it over would be to invent one.
GUIDE_DECOY_WEIGHT, NEIGHBOUR_DECOY_WEIGHT = 120.0, 30.0
LEAST_AIR = 0.025  # The share of a slice that must be air for it to show its floor.
REACH = max(STEPS)


class Example(NamedTuple):
    noisy: Tensor
    truth: Tensor
    """With as much of the floor taken out as `told` says."""
    body: Tensor
    """1 in the body, and 0 in air and where the image is masked."""
    weight: Tensor
    """Of each pixel's error."""
    evident: Noise
    """What an estimator should find: the true noise, and the floor that there is evidence of."""
    told: Noise
    """What the network is given, which is a little off, as estimates and users are."""
    reference: Tensor | None = None
    aligned: AlignedImages | None = None
    overlay: Overlay | None = None


class Examples:
    def __init__(self, pack: Pack, device: torch.device, *, held_out: bool, seed: int) -> None:
        rng, slices, self.device = np.random.default_rng(seed), pack.slices, device
        count = 0 if held_out else len(slices) // SLICES_A_PHANTOM
        self.slices = Slices(pack.images + [draw_phantom(rng) for _ in range(count)], device)
        self._real = len(slices)
        self.slices.own_noise[self._real :] = 0
        self.stack, self.spacing, self.references, self.guides, self.priors = (
            torch.tensor(np.ascontiguousarray(slices[field]), device=device)
            for field in ("stack", "spacing", "references", "guides", "prior")
        )
        length = np.bincount(slices["stack"])[slices["stack"]]
        real = (slices["held_out"] == held_out) * np.minimum(1, SLICES_A_STACK / length)
        real *= (self.slices.tissue[: self._real].flatten().cpu().numpy() / 0.35).clip(0.1, 1)
        real[slices["prior"][slices["prior"] >= 0]] = 0  # They were interpolated.
        stacked = real * closeness(slices["spacing"][:, None] * np.abs(STEPS))[:, 0] ** 1.5
        guided = slices["guides"][:, 0] >= 0
        chances: dict[Kind, np.ndarray] = {
            "alone": np.append(real, np.ones(count) * PHANTOM_SHARE * real.sum() / max(count, 1)),
            "neighbours": stacked * (length > 1),
            "guide": real * guided,
            "both": stacked * (length > 1) * guided,
            "reference": real,
            "twin": real,
            "resliced": stacked * (length > THIN_SLICES),
            "prior": real * (slices["prior"] >= 0),
        }
        self.chances = {
            kind: torch.tensor(chance.cumsum(), dtype=torch.float32, device=device)
            for kind, chance in chances.items()
            if chance.any()
        }

    def draw(self, kind: Kind, sampler: Sampler, size: int = CROP, coarse: float = 0.1) -> Example:
        """`coarse` is the share of single slices that get voxels of 2 to 4 mm."""
        stacked, guided = kind in ("neighbours", "both"), kind in ("guide", "both")
        n = sampler.index(self.chances[kind])
        view = View.draw(size, self._zoom(n, coarse * (kind == "alone"), sampler), sampler)
        if stacked:
            clean, near = self._with_neighbours(n, view, sampler)
        else:
            clean, near = self.crop(n, view), view.zoom.new_zeros(len(n), len(STEPS), 1, 1)
        other, between = None, None
        if kind == "resliced":
            thin, _ = self._along_stack(n, view, THIN_SLICES // 2, 1, sampler)
            clean, other, between = resliced(thin, self.spacing[n].view(-1, 1, 1, 1), sampler)
        elif kind == "prior":
            other = self._along_stack(self.priors[n].long(), view, 1, 1, sampler)[0][:, [1, 0, 2]]
        elif kind == "twin":
            other = self._twin(n, clean, view, sampler)
        middle = np.s_[:, clean.shape[1] // 2, None]
        body, tissue = depth_in_body(clean[middle]) > 0.5, clean[middle] > 0.12

        new_contrast = sampler.chance(0.35 if stacked else 0.12)
        own_noise = self.slices.own_noise[n] * view.zoom.clamp(max=1) ** 1.5 * (1 + new_contrast)
        quiet = torch.where((view.zoom < 0.5) | (own_noise == 0), 0.65, 0.22)
        protocol = draw_protocols(sampler, OVER_OWN_NOISE * own_noise, quiet)
        # The components of a diffusion series have either sign, and Gaussian noise.
        signed = new_contrast & (torch.as_tensor(protocol.coils) == 0)
        if other is None:
            clean = recontrasted(clean, new_contrast, signed, sampler)
        else:
            signed = torch.zeros_like(signed)
            both = recontrasted(torch.cat([clean, other], 1), new_contrast, signed, sampler)
            clean, other = both[:, :1], both[:, 1:]

        paired = guided or other is not None
        lesions = draw_lesions(tissue, LESION_SHARE + 0.15 * paired, sampler)
        lesions = lesions.near_the_noise(torch.as_tensor(protocol.sigma), sampler)
        shown = _in_stack(sampler) if stacked else sampler.chance(1 - paired / 2, COUNT).float()
        in_slice = shown[:, :, shown.shape[2] // 2, None]
        clean = clean + lesions.painted(lesions.contrast * shown)
        # To insist on a lesion that the noise hides would teach the network to invent one.
        weights = LESION_WEIGHT * in_slice + NEIGHBOUR_DECOY_WEIGHT * stacked * (1 - in_slice)
        detectable = lesions.detectable(torch.as_tensor(protocol.sigma))
        weights = weights * detectable
        guide, guide_level = torch.zeros_like(clean[middle]), torch.zeros_like(view.zoom)
        if guided:
            strength = sampler.uniform(0.3, 1.3, COUNT) - in_slice * sampler.uniform(0, 1.3, COUNT)
            in_guide = lesions.contrast * strength * sampler.chance(0.6, COUNT)
            weights += GUIDE_DECOY_WEIGHT * (1 - in_slice) * (in_guide.abs() > 0.04)
            guide = self._guide(n, view, sampler) + lesions.painted(in_guide)
            guide, guide_level = _scanned_guide(guide.clamp(min=0), protocol, sampler)
        overlay = None
        if other is not None:
            in_other = sampler.chance(0.55, COUNT)
            weights += GUIDE_DECOY_WEIGHT * (1 - in_slice) * in_other * (lesions.contrast != 0)
            weights += NEW_LESION_WEIGHT * in_slice * ~in_other * detectable
            overlay = overlaid(other, between, lesions, in_other, protocol, sampler)

        scan, kept = saved(
            acquire(clean.where(signed, clean.clamp(min=0)), protocol, sampler), sampler
        )
        weight = kept * (AIR_WEIGHT + (1 - AIR_WEIGHT) * body + lesions.painted(weights))
        scale = _scale(scan.noisy, sampler)
        noisy, signal = scan.noisy / scale, scan.signal[middle] / scale
        noise = Noise(scan.level / scale, scan.floor, scan.correlation)
        floor = sampler.choice(
            (0.1, 0.0), (0.1, noise.floor.clamp(max=RICIAN_FLOOR)), otherwise=noise.floor
        )
        aligned = None
        if stacked or guided:
            others = noisy[:, [REACH + step if stacked else 0 for step in STEPS]]
            aligned = AlignedImages(others, near, guide, guide_level)
        return Example(
            noisy[middle],
            kept * _with_rest_of_floor(signal, noise, floor),
            (body & kept).float(),
            weight / weight.mean((2, 3), keepdim=True),
            noise._replace(floor=_evident_floor(signal, noise, kept)),
            _misjudged(noise._replace(floor=floor), sampler),
            self.stranger(n, view, sampler)[:, None] if kind == "reference" else None,
            aligned,
            overlay and overlay._replace(images=overlay.images / scale),
        )

    def crop(self, n: Tensor, view: View) -> Tensor:
        """(B, 1, H, W), with bright tissue at 1."""
        return self.slices.crops(n[:, None], view) / self.slices.peaks[n]

    def stranger(self, n: Tensor, view: View, sampler: Sampler) -> Tensor:
        """One of the slices of other subjects that the library would find, or now and then any."""
        like = sampler.index(self.chances["reference"]).where(sampler.chance(0.15).flatten(), n)
        rank = sampler.uniform(0, self.references.shape[1] - 1e-3).long().flatten()
        reference = self.crop(self.references[like, rank].long(), view)
        lesions = draw_lesions(reference > 0.12, 0.15, sampler)
        return (reference + lesions.painted(lesions.contrast)).clamp(min=0)

    def _zoom(self, n: Tensor, coarse: float, sampler: Sampler) -> Tensor:
        """Shrinking gives sharper and cleaner targets, and large matrices have room for it."""
        large = self.slices.shapes[n].amin(1).view(-1, 1, 1, 1) > LARGE_MATRIX
        shrunk = sampler.uniform(0.5, 0.9)
        shrunk = shrunk.where(large | (n >= self._real).view_as(large) | sampler.chance(0.15), 1)
        return sampler.choice(
            (coarse, sampler.uniform(0.25, 0.5)),
            (0.08, sampler.uniform(1.1, 2.5)),
            (0.5, shrunk),
            otherwise=1.0,
        )

    def _with_neighbours(self, n: Tensor, view: View, sampler: Sampler) -> tuple[Tensor, Tensor]:
        """The slices in their order in space, and the closeness of those at STEPS."""
        spacing = self.spacing[n].view(-1, 1, 1, 1)
        step = sampler.choice((0.13, 2), (0.05, 3), otherwise=1).where(spacing < 1.5, 1)
        places = torch.arange(-REACH, REACH + 1, device=self.device)
        slices, there = self._along_stack(n, view, REACH, step, sampler)

        # As after interpolation between slices.
        width = sampler.choice((0.35, sampler.uniform(0.4, 1.1)), otherwise=0.01)[:, 0]
        blur = (-(((places[:, None] - places) / width) ** 2) / 2).softmax(-1)
        slices = (blur @ slices.flatten(2)).view_as(slices)
        motion = sampler.choice((0.12, sampler.uniform(0.1, 3)), otherwise=0.0)
        moved = sampler.chance(0.4, len(places)) & (places != 0).view(-1, 1, 1) & (motion > 0)
        if moved.any():
            gain = sampler.uniform(0.85, 1.15, len(places))
            slices = (displaced(slices, motion, sampler) * gain).where(moved, slices)

        there &= ~(sampler.chance(0.05).flatten(1) & (places > sampler.uniform(-1, 2).flatten(1)))
        distances = places.abs() * (step * spacing * sampler.uniform(0.83, 1.18)).flatten(1)
        distances = distances.where(there, torch.inf)[:, [REACH + step for step in STEPS]]
        near = torch.from_numpy(closeness(distances.cpu().numpy())).to(self.device)
        return slices, near[..., None, None]

    def _along_stack(
        self, n: Tensor, view: View, reach: int, step: Tensor | int, sampler: Sampler
    ) -> tuple[Tensor, Tensor]:
        """The slices up to `reach` steps to either side, and which of them the stack has."""
        places = torch.arange(-reach, reach + 1, device=self.device)
        wanted = n[:, None] + places * (step * torch.where(sampler.chance(0.5), 1, -1)).flatten(1)
        numbers = wanted.clamp(0, self._real - 1)
        there = (numbers == wanted) & (self.stack[numbers] == self.stack[n, None])
        return self.slices.crops(numbers.where(there, n[:, None]), view) / self.slices.peaks[
            n
        ], there

    def _twin(self, n: Tensor, clean: Tensor, view: View, sampler: Sampler) -> Tensor:
        """The slice itself, often mixed with another contrast, the next slice or a stranger's."""
        guide = self.guides[n, 0].long()
        beside = (n + 1).clamp(max=self._real - 1)
        related = guide.where(guide >= 0, beside.where(self.stack[beside] == self.stack[n], n))
        share = sampler.choice((0.35, 0.0), (0.1, 1.0), otherwise=sampler.uniform(0, 0.7))
        twin = clean.lerp(self.crop(related, view), share)
        patches = (sampler.field(clean.shape[2:], 24) * 2 - sampler.uniform(0, 3)).clamp(0, 1)
        strange = sampler.choice((0.07, 1.0), (0.15, patches), otherwise=0.0)
        return twin.lerp(self.stranger(n, view, sampler), strange)

    def _guide(self, n: Tensor, view: View, sampler: Sampler) -> Tensor:
        first, second = self.guides[n].long().unbind(1)
        guide = self.crop(second.where((second >= 0) & sampler.chance(0.5).flatten(), first), view)
        motion = sampler.choice((0.24, sampler.uniform(0.2, 3.5)), otherwise=0.0)
        return displaced(guide, motion, sampler)


def _in_stack(sampler: Sampler) -> Tensor:
    """(B, COUNT, slices, 1): each lesion's share of its contrast in each slice."""
    steps = torch.arange(-REACH, REACH + 1, device=sampler.device)[:, None]
    kind = sampler.uniform(count=COUNT)
    below, above = (sampler.uniform(0, 1, COUNT).square() * (REACH + 1.5) for _ in range(2))
    spans = torch.where(steps < 0, below + steps, above - steps).add(0.5).clamp(0, 1)
    spans = spans.where(steps != 0, 1)
    beside = (steps.abs() == 1) | ((steps != 0) & (spans > 0.5))
    one_side = beside & (steps * sampler.normal(1, COUNT) > 0)
    return torch.where(kind < 0.14, beside, torch.where(kind < 0.22, one_side, spans))


def _scanned_guide(guide: Tensor, like: Protocol, sampler: Sampler) -> tuple[Tensor, Tensor]:
    as_noisy = like.sigma * sampler.uniform(0.1, 1.3)
    sigma = sampler.choice((0.5, sampler.uniform(0.001, 0.01)), otherwise=as_noisy)
    band = like.row_band * sampler.choice((0.08, sampler.uniform(0.4, 1)), otherwise=1.0)
    protocol = replace(like, sigma=sigma, row_band=band, g_factor=0, damping=1)
    noisy = acquire(guide, protocol, sampler).noisy
    scale = _scale(noisy, sampler)
    return noisy / scale, (sigma + sampler.uniform(0, 0.006)) / scale


def _scale(noisy: Tensor, sampler: Sampler) -> Tensor:
    """Bright tissue, which lies in the crop or elsewhere in the slice."""
    bright = quantile(noisy.abs(), torch.full_like(noisy[:, :1, :1, :1], 0.995))
    elsewhere = sampler.choice((0.3, 1.0), (0.05, sampler.uniform(1, 2.5)), otherwise=1e-3)
    return bright.maximum(elsewhere) * sampler.uniform(0.92, 1.12).square()


def _with_rest_of_floor(signal: Tensor, noise: Noise, removed: Tensor) -> Tensor:
    """The signal where all of the floor is removed, and the mean magnitude where none is."""
    power, floor = (signal / noise.level).square(), noise.floor.square()
    variance = (power + floor / 2 - 0.14) / (power + floor + 1e-6)
    rest = (floor - removed.square().maximum(variance)).clamp(min=0)
    return (noise.level * (power + rest).sqrt()).where(noise.floor > 0, signal)


def _evident_floor(signal: Tensor, noise: Noise, kept: Tensor) -> Tensor:
    """Only air shows how many coils there were. Without it, one is all that can be assumed."""
    air = kept & (signal < 0.4 * noise.floor * noise.level)
    shows = air.float().mean((2, 3), keepdim=True) > LEAST_AIR
    return noise.floor.where(shows, noise.floor.clamp(max=RICIAN_FLOOR))


def _misjudged(noise: Noise, sampler: Sampler) -> Noise:
    slightly = (0.03 * sampler.field(noise.level.shape[2:], 64) + sampler.normal(0.025)).exp()
    off = sampler.choice((0.05, sampler.uniform(0.8, 1.5)), (0.55, slightly), otherwise=1.0)
    return Noise(
        noise.level * off,
        noise.floor * sampler.normal(0.03).exp(),
        (noise.correlation + sampler.normal(0.015, 2)).clamp(min=0),
    )
