"""Mending a message for Gemini's generateContent."""

import re

from ..jsonio import Object
from .fitting import arguments_object, parse_arguments, placeholder
from .gemini_fields import camel
from .images import true_type
from .json_access import obj, objects, string
from .media import WEB_IMAGES
from .mending import UNSIGNED, Mender, fields
from .neutral import ToolCall

NAMES = re.compile(r"[A-Za-z_][A-Za-z0-9_.:-]{0,63}")
SIGNATURES = ("thoughtSignature", "thought_signature")
_CALLED_NAMES = re.compile(r"[A-Za-z_][A-Za-z0-9_.:-]{0,127}")


def _in_both_spellings(names: str) -> frozenset[str]:
    return fields(names, camel(dict.fromkeys(names.split())))


MESSAGE_FIELDS = fields("role parts")
_DATA = _in_both_spellings(
    "text inline_data file_data function_call function_response executable_code code_execution_result tool_call "
    "tool_response"
)
PART_FIELDS = _DATA | _in_both_spellings(
    "thought thought_signature media_resolution media_processing audio_transcription part_metadata video_metadata "
    "speech_metadata document_metadata spreadsheet_metadata audio_metadata image_metadata"
)
CALL_FIELDS = _in_both_spellings("id name args partial_args will_continue")
RESULT_FIELDS = _in_both_spellings("id name response parts scheduling will_continue")


def mend(item: Object, mender: Mender) -> None:
    mender.keep_fields(item, MESSAGE_FIELDS)
    for part in objects(item["parts"]):
        if not _DATA.isdisjoint(part):
            mender.keep_fields(part, PART_FIELDS)
        if call := part.get("functionCall") or part.get("function_call"):
            mender.keep_fields(call, CALL_FIELDS)
            if mender.fit_name(call, _CALLED_NAMES) | _fit_arguments(call, mender):
                # A signature belongs to the call as the model made it.
                part.update({key: UNSIGNED for key in SIGNATURES if part.get(key)})
        elif result := part.get("functionResponse") or part.get("function_response"):
            mender.keep_fields(result, RESULT_FIELDS)
            mender.fit_name(result, _CALLED_NAMES)
            if not isinstance(result.get("response"), dict):
                result["response"] = {"output": result.get("response")}
                mender.note("a result that is not an object, written as one")
            if result.get("parts") and mender.provider.refused_in_results:
                del result["parts"]
                result["response"] = {**result["response"], "files": placeholder("file")}
                mender.note("file in a tool's result")
        elif file := obj(part.get("inlineData") or part.get("inline_data")):
            _fit_file(part, file, mender)


def _fit_file(part: Object, file: Object, mender: Mender) -> None:
    """Gemini reads many types, so only a misspelt type of image is changed, and only SVG is left out."""
    key = "mime_type" if "mime_type" in file else "mimeType"
    declared = string(file.get(key))
    media_type = true_type(string(file.get("data")), declared)
    if media_type == "image/svg+xml":
        part.clear()
        part["text"] = placeholder(f"image ({media_type})")
        mender.note(f"image ({media_type})")
    elif media_type in WEB_IMAGES and declared not in WEB_IMAGES:
        file[key] = media_type
        mender.note(f"an image's type, written as {media_type}")


def _fit_arguments(call: Object, mender: Mender) -> bool:
    """True if the arguments had to change. Null is the same as none."""
    if isinstance(call.get("args"), dict | None):
        return False
    call["args"] = arguments_object(ToolCall("", "", parse_arguments(call["args"])))
    mender.note("arguments that are not an object, written as one")
    return True
