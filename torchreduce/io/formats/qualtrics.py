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
    ids = [name for name in sheet.names if len(name) < 12 and _plain(name) == "responseid"]
    known = set(map(_plain, _RECORDS))
    if not ids or not (records := [name for name in sheet.names if _plain(name) in known]):
        return None
    reading.notes.append(f"This is a survey from Qualtrics. Its records are not answers: {listing(records)}.")
    return sheet.with_roles(ids=ids[:1], described_by=records)


def _plain(name: str) -> str:
    """R and spreadsheets change a name's case, spaces and brackets."""
    return "".join(filter(str.isalnum, name)).lower()
