"""Why a guide or a prior is refused."""

from cstd_shared.errors import Code, Conflict, InvalidInput


class ExamCode(Code):
    GUIDE_UNUSABLE = InvalidInput, "The body holds no readable series of the guide's name."
    GUIDE_OTHER_PATIENT = Conflict, "The guide's PatientID is not the series'."
    GUIDE_OTHER_SPACE = Conflict, "The guide's FrameOfReferenceUID is not the series'."
    GUIDE_MISMATCH = Conflict, "A guide without geometry lacks the image's shape."
    PRIOR_UNUSABLE = (
        InvalidInput,
        "The body holds no series of the prior's name that can be a prior.",
    )
    PRIOR_OTHER_PATIENT = Conflict, "The prior's PatientID is not the series'."
