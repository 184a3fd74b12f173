"""Steps that a request needs but does not name: a report must be saved, "tomorrow" needs the date.

Each cue leads to a description of the step, which is ranked like any request. No cue names a tool.
"""

import re

_FILE = r"[\w-]\.[a-z][a-z0-9]{1,3}\b(?![\w@(-]|\.\w)"
_KEEPING = (
    r"\b(?:sav(?:e|ed|ing)|writ(?:e|ten|ing)|store|export|put|keep|create|generate|make|report|record|note)\b"
)
_URL = re.compile(
    r"\bhttps?://\S+|\bwww\.\S+|(?<![\w@.-])[\w.-]+\.(?:com|org|net|io|gov|edu|dev|ai|co|cn|ru|ua)\b\S*",
    re.IGNORECASE,
)
_EMAIL = re.compile(r"@[\w.-]+")

# A step is implied when all of its cues occur.
_STEPS = {
    "write file: create a new file with text content": (_FILE, _KEEPING),
    "read file: display the contents of a file": (_FILE,),
    "change the current working directory": (r"\b(?:folder|directory)\b",),
    "get the current date and time": (
        r"\b(?:today|tonight|tomorrow|yesterday|ago)\b"
        r"|\b(?:next|last|this|past) (?:\w+ )?(?:\w*days?|week\w*|months?)\b",
    ),
    "calculate a mathematical expression": (
        r"\d\s*[*×÷^]\s*\d|\d [-+/] \d|\b(?:how much|percent|total)\b",
        r"\d",
    ),
    "search the web for information": (
        r"^\W*(?:who|what) (?:is|was|are|were) (?!the\b|my\b|our\b)"
        r"|\b(?:news|look up|information (?:on|about))\b",
    ),
    "store or search facts in memory": (r"\b(?:remember|forget|recall|memori[sz]e|know about)\b",),
}
_CUES = {step: [re.compile(cue, re.IGNORECASE) for cue in cues] for step, cues in _STEPS.items()}
_FETCH_STEP = "fetch the content of a web page from a URL"


def implied_steps(text: str) -> list[str]:
    rest, addresses = _URL.subn(" ", text)
    rest = _EMAIL.sub(" ", rest)
    steps = [step for step, cues in _CUES.items() if all(cue.search(rest) for cue in cues)]
    return [_FETCH_STEP, *steps] if addresses else steps
