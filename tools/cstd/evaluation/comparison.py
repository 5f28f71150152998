"""The paper's first two experiments: each method's scores at several noise levels, and examples."""

from collections.abc import Mapping, Sequence

from cstd.evaluation.cases import Case, Method, Slice, parse_noise
from cstd.evaluation.metrics import psnr, ssim
from cstd.evaluation.results import Results
from cstd_denoising.imaging.intensity import Pixels

PSNR, SSIM = "PSNR (dB)", "SSIM"


def compare_methods(
    results: Results, slices: Sequence[Slice], noises: Sequence[str], methods: Mapping[str, Method]
) -> None:
    examples = []
    for noise in noises:
        for n, case in enumerate(one.scanned(parse_noise(noise)) for one in slices):
            outputs = {"noisy": case.noisy} | {name: run(case) for name, run in methods.items()}
            for name, output in outputs.items():
                results.add(PSNR, name, noise, case.subject, case.psnr(output))
                results.add(SSIM, name, noise, case.subject, ssim(output, case.truth, case.head))
            if n == 0:
                examples.append(with_scores(outputs, case))
    results.box_plot(PSNR, "psnr")
    results.box_plot(SSIM, "ssim")
    results.panel("examples", examples)


def with_scores(outputs: Mapping[str, Pixels], case: Case) -> dict[str, Pixels]:
    labelled = {}
    for name, image in outputs.items():
        decibels, likeness = (score(image, case.truth, case.head) for score in (psnr, ssim))
        labelled[f"{name}: {decibels:.2f} / {likeness:.3f}"] = image
    return labelled | {"truth": case.truth}
