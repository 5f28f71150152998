import json
import re
import subprocess

import nibabel
import numpy as np
import pytest
from pydicom import Dataset, uid

from cstd_denoising.formats.containers import Member
from cstd_denoising.options import Options
from cstd_shared.errors import PassedOver
from scans import DERIVATION, brain, dicom, error, noisy, parsed, saved, scan_of
from servers import program

FORCED = Options(force=True)
VENDORS = ["ge-signed", "philips-enhanced-vendor-ai", "philips-t1-thin", "siemens-enhanced-t1"]
VENDORS += ["siemens-prostate-t2", "siemens-t1", "siemens-mosaic"]
# A derived Enhanced image may keep the acquisition's attributes; dciodvfy objects all the same.
ALLOWED = "Attribute present when condition unsatisfied (which may not be present otherwise)"
OF_DERIVATION = {"ImageType", "SeriesDescription", "SeriesNumber", "RawImage"}


def faults(path):
    text = subprocess.run([program("dciodvfy"), path], capture_output=True).stderr.decode("latin-1")
    return {line for line in text.splitlines() if "Error" in line}


def converted(folder):
    subprocess.run([program("dcm2niix"), "-f", "out", folder], check=True, capture_output=True)
    sidecar = json.loads((folder / "out.json").read_bytes())
    # On GE, it is a copy of the series description.
    sidecar["ProtocolName"] = sidecar.get("ProtocolName", "").removesuffix(" CSTD")
    kept = {key: value for key, value in sidecar.items() if key not in OF_DERIVATION}
    return nibabel.load(folder / "out.nii"), kept


def with_private(maker, tag, vr, value):
    dataset = parsed(dicom(Manufacturer=maker))
    dataset.add_new(tag, vr, value)
    return saved(dataset)


def test_the_derived_image_follows_the_rules(client):
    description, name = "Ü" * 64, "Müller^Jürgen"
    source = dicom(
        SpecificCharacterSet="ISO_IR 100",
        SeriesDescription=description,
        PatientName=name,
        SeriesNumber=7,
    )
    before, after = parsed(source), parsed(client.denoise(source).content)
    changed = {e.keyword for e in after if e != before.get(e.tag)}
    assert changed == {
        *("SOPInstanceUID", "SeriesInstanceUID", "ImageType", "SeriesDescription", "SeriesNumber"),
        *("DerivationDescription", "DerivationCodeSequence", "SourceImageSequence", "PixelData"),
        "ContributingEquipmentSequence",
    }
    assert after.file_meta.MediaStorageSOPInstanceUID == after.SOPInstanceUID
    assert after.ImageType == ["DERIVED", "SECONDARY", "M", "CSTD"]
    assert (after.SeriesDescription, after.SeriesNumber) == ("Ü" * 59 + " CSTD", 1007)
    assert after.PatientName == name
    assert after.SourceImageSequence[0].ReferencedSOPInstanceUID == before.SOPInstanceUID
    assert re.search(r"model cstd-\S+, sigma \d+.*, strength 1", after.DerivationDescription)


def test_what_describes_the_old_pixels_goes():
    dataset = parsed(dicom(IconImageSequence=[Dataset()]))
    dataset.add_new("LargestImagePixelValue", "US", 5)
    scan = scan_of(saved(dataset))
    result = parsed(scan.encode(scan.stored, DERIVATION))
    assert "LargestImagePixelValue" not in result
    assert "IconImageSequence" not in result


def test_a_retry_has_the_same_uids_and_other_settings_have_new_ones(client):
    source = dicom()
    first, again, weaker = (
        client.denoise(source, Options(strength=s)).content for s in (1, 1, 0.5)
    )
    assert first == again
    for keyword in ("SOPInstanceUID", "SeriesInstanceUID"):
        uids = {parsed(content)[keyword].value for content in (source, first, weaker)}
        assert len(uids) == 3
        assert all(value.is_valid for value in uids)


@pytest.mark.parametrize(
    "command",
    [
        "dcmconv +ti",
        "dcmconv +tb",
        "dcmconv +td",
        "dcmconv -F",
        "dcmconv -F +ti",
        "dcmcrle",
        "dcmcjpeg",
        "dcmcjpls",
    ],
)
def test_a_lossless_recoding_gives_the_same_result(client, tmp_path, command):
    dataset = parsed(dicom(SpecificCharacterSet=["", "ISO 2022 IR 87"], PatientName="Yamada=山田"))
    dataset.add_new(0x60003000, "OW", b"\x01\x02\x03\x04")
    dataset.save_as(tmp_path / "source")
    tool, *flags = command.split()
    subprocess.run([program(tool), *flags, tmp_path / "source", tmp_path / "recoded"], check=True)
    plain, recoded = (
        parsed(client.denoise((tmp_path / n).read_bytes()).content) for n in ("source", "recoded")
    )
    assert np.array_equal(plain.pixel_array, recoded.pixel_array)
    assert recoded.SOPInstanceUID == plain.SOPInstanceUID
    assert recoded.file_meta.TransferSyntaxUID == uid.ExplicitVRLittleEndian
    assert (recoded.PatientName, recoded[0x60003000].value) == ("Yamada=山田", b"\x01\x02\x03\x04")


def test_monochrome1_is_flipped_in_and_out(client):
    plain = parsed(dicom())
    expected = parsed(client.denoise(saved(plain)).content).pixel_array
    plain.set_pixel_data(4095 - plain.pixel_array, "MONOCHROME1", 12)
    result = parsed(client.denoise(saved(plain)).content)
    assert result.PhotometricInterpretation == "MONOCHROME1"
    assert np.abs(4095 - result.pixel_array.astype(int) - expected).max() <= 1


def test_padding_stays_and_does_not_darken_the_image(client):
    clean, image = brain(), noisy(brain())
    image[:, :30] = -2
    dataset = parsed(dicom(image))
    dataset.add_new("PixelPaddingValue", "SS", -2000)
    result = parsed(client.denoise(saved(dataset)).content).pixel_array
    assert (result[:, :30] == -2000).all()
    assert error(result[:, 30:] / 1000, clean[:, 30:]) < 0.7 * error(image[:, 30:], clean[:, 30:])


def test_denoised_air_stays_beside_a_padding_value_of_zero():
    dataset = parsed(dicom())
    dataset.add_new("PixelPaddingValue", "US", 0)
    scan = scan_of(saved(dataset))
    stored, [frame] = scan.stored.copy(), scan.frames
    frame.write(0 * frame.pixels(), stored)
    assert np.array_equal(stored, scan.stored > 0)


def test_values_are_clipped_to_bits_stored():
    dataset = parsed(dicom())
    dataset.set_pixel_data(dataset.pixel_array, "MONOCHROME2", 12)
    scan = scan_of(saved(dataset))
    stored, [frame] = scan.stored.copy(), scan.frames
    frame.write(frame.pixels() * 10 - 2000, stored)
    assert (stored.min(), stored.max()) == (0, 4095)


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (dicom(SOPClassUID=uid.CTImageStorage), "not_mr"),
        (dicom(SOPClassUID=uid.SecondaryCaptureImageStorage), "not_mr"),
        (dicom(PhotometricInterpretation="RGB"), "colour"),
        (dicom(ImageType=["ORIGINAL", "PRIMARY", "P", "ND"]), "not_magnitude"),
        (dicom(ImageType=["ORIGINAL", "PRIMARY", "PHASE MAP", "P", "FFE"]), "not_magnitude"),
        (dicom(ImageType=["DERIVED", "PRIMARY", "DIFFUSION", "ADC"]), "derived_map"),
        (dicom(ImageType=["DERIVED", "PRIMARY", "T1 MAP"]), "derived_map"),
        *(
            (dicom(ImageType=["ORIGINAL", "PRIMARY", "OTHER", term, "FFE"]), "derived_map")
            for term in ("PERFUSION", "PHASE SUBTRACT", "QUANTITY", "STD_DEVIATION")
        ),
        (dicom(ImageType=["DERIVED", "PRIMARY", "PERFUSION", "NONE"]), "derived_map"),
        (with_private("GE MEDICAL SYSTEMS", 0x0019109C, "LO", "3db0map"), "derived_map"),
        (with_private("GE MEDICAL SYSTEMS", 0x0019109C, "UN", b"B0map "), "derived_map"),
        (dicom(ImageType=["ORIGINAL", "PRIMARY", "M", "MOSAIC"]), "mosaic"),
        (dicom(ImageType=["DERIVED", "SECONDARY", "MIP_COR"]), "projection"),
        (dicom(ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]), "localizer"),
        (dicom(ImageType=["DERIVED", "SECONDARY", "M", "CSTD"]), "own_output"),
        (dicom(LossyImageCompression="01"), "lossy"),
        (with_private("GE MEDICAL SYSTEMS", 0x0043102F, "SS", 1), "not_magnitude"),
        (with_private("GE MEDICAL SYSTEMS", 0x004310CA, "LO", ["0.75", "High"]), "vendor_denoised"),
        (
            with_private("Siemens", 0x00211175, "UN", b"ORIGINAL\\PRIMARY\\M\\DRB"),
            "vendor_denoised",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_should_not_be_denoised_is_passed_over(http, content, code):
    answer = http.post("/v1/denoise", content=content)
    assert (answer.status_code, answer.json()["code"]) == (422, code)
    forced = http.post("/v1/denoise?force=true", content=content)
    assert forced.is_success == (code in ("lossy", "vendor_denoised"))


@pytest.mark.parametrize(
    "content",
    [
        dicom(ImageType=["DERIVED", "SECONDARY", "MPR"]),
        dicom(ImagePositionPatient=None, ImageOrientationPatient=[0] * 6),
        with_private("GE MEDICAL SYSTEMS", 0x004310CA, "LO", ["0.00", "Off"]),
        dicom(ImageType=["ORIGINAL", "PRIMARY", "PERFUSION", "NONE", "ND"]),
        with_private("SIEMENS", 0x0043102F, "SS", 1),
    ],
    ids=["reformat", "no geometry", "vendor AI off", "bolus", "another vendor's tag"],
)
def test_lookalikes_are_denoised(client, content):
    assert error(parsed(client.denoise(content).content).pixel_array / 1000, brain()) < 0.06


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("philips-enhanced-fieldmap/0.dcm", "derived_map"),
        ("philips-enhanced-vendor-ai/0.dcm", "vendor_denoised"),
        ("philips-enhanced-vendor-ai/1.dcm", "not_mr"),
        ("pydicom-data/MR2_J2KI.dcm", "lossy"),
    ],
)
def test_vendors_objects_are_passed_over(data, name, code):
    with pytest.raises(PassedOver) as raised:
        scan_of((data / "dicom" / name).read_bytes())
    assert raised.value.code == code


def test_enhanced_recodings_give_the_same_pixels(data, client):
    paths = sorted(data.glob("dicom/pydicom-data/emri_small*"))
    results = {parsed(client.denoise(path.read_bytes()).content).PixelData for path in paths}
    assert (len(paths), len(results)) == (5, 1)
    assert results != {parsed(paths[0].read_bytes()).PixelData}


def test_enhanced_frames_are_rescaled_one_by_one(data):
    dataset = parsed((data / "dicom/siemens-enhanced-t1/0.dcm").read_bytes())
    dataset.PerFrameFunctionalGroupsSequence[5].PixelValueTransformationSequence[0].RescaleSlope = 3
    scan = scan_of(saved(dataset))
    assert [scan.frames[n].pixels().max() / scan.stored[n].max() for n in (4, 5)] == [1, 3]


@pytest.mark.parametrize("vendor", VENDORS)
def test_other_software_reads_the_result_like_its_source(data, client, tmp_path, vendor):
    paths = sorted((data / "dicom" / vendor).glob("*.dcm"))
    sources, results = tmp_path / "sources", tmp_path / "results"
    sources.mkdir(), results.mkdir()
    for entry, content in client.denoise_series(
        [Member(p.name, p.read_bytes) for p in paths], FORCED
    ):
        if content:
            source, result = sources / entry.name, results / entry.name
            source.write_bytes((data / "dicom" / vendor / entry.name).read_bytes())
            result.write_bytes(content)
            new = faults(result) - faults(source)
            assert not {line for line in new if "enhanced" not in vendor or ALLOWED not in line}
            subprocess.run([program("dcmdump"), result], check=True, capture_output=True)
            with pytest.raises(PassedOver, match="already"):
                scan_of(content, force=True)
    (before, sidecar), (after, sidecar_after) = converted(sources), converted(results)
    assert sidecar_after == sidecar
    assert np.array_equal(before.affine, after.affine)
    assert 0 < error(after.get_fdata(), before.get_fdata()) < 0.25 * before.get_fdata().std()


def test_an_enhanced_result_is_derived_in_every_frame(data):
    dataset = parsed((data / "dicom/philips-enhanced-vendor-ai/0.dcm").read_bytes())
    for n, groups in enumerate(dataset.PerFrameFunctionalGroupsSequence):
        groups.add_new(0x2005140F, "SQ", [Dataset()])
        groups[0x2005140F][0].SOPInstanceUID = f"1.2.{n}"
    scan = scan_of(saved(dataset), force=True)
    result = parsed(scan.encode(scan.stored, DERIVATION))
    assert result.ImageType == ["DERIVED", "PRIMARY", "T1", "NONE"]
    [evidence] = result.SourceImageEvidenceSequence
    assert evidence.ReferencedSeriesSequence[0].SeriesInstanceUID == scan.dataset.SeriesInstanceUID
    pairs = zip(
        result.PerFrameFunctionalGroupsSequence,
        scan.dataset.PerFrameFunctionalGroupsSequence,
        strict=True,
    )
    for number, (groups, original) in enumerate(pairs, 1):
        assert groups.MRImageFrameTypeSequence[0].FrameType[:2] == ["DERIVED", "PRIMARY"]
        assert (
            groups.DerivationImageSequence[0].SourceImageSequence[0].ReferencedFrameNumber == number
        )
        assert groups[0x2005140F][0].SOPInstanceUID != original[0x2005140F][0].SOPInstanceUID
