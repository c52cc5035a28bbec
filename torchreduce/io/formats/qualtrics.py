"""The surveys that Qualtrics exports. `sheets/layout.py` skips their second and third header rows."""

from torchreduce.inputs.tables import listing
from torchreduce.io.options import Reading
from torchreduce.io.sheets.sheet import Sheet

# What Qualtrics records of each response, beside the answers.
_RECORDS = {
    *("StartDate", "EndDate", "RecordedDate", "Status", "Progress", "Finished", "Duration (in seconds)"),
    *("RecipientLastName", "RecipientFirstName", "RecipientEmail", "ExternalReference", "IPAddress"),
    *("LocationLatitude", "LocationLongitude", "DistributionChannel", "UserLanguage", "Q_RecaptchaScore"),
}


def as_survey(sheet: Sheet, reading: Reading) -> Sheet | None:
    records = [name for name in sheet.names if name in _RECORDS]
    if "ResponseId" not in sheet.names or not records:
        return None
    reading.notes.append(f"This is a survey from Qualtrics. Its records are not answers: {listing(records)}.")
    return sheet.with_roles(ids=["ResponseId"], described_by=records)
