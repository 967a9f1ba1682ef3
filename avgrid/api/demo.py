"""The two built-in studies."""

from importlib import resources

from avgrid import files, terminal
from avgrid.api.run import Outcome, run
from avgrid.files import Path


def run_demo(out: Path, *, quiet: bool = False) -> Outcome:
    """Run the built-in study of synthetic voices into `out`, and that of drawn faces into `out/faces`.

    Neither is a finding about people. Returns the outcome of the first, unless the second is incomplete.
    """
    console = terminal.output()
    console.quiet = quiet
    with resources.as_file(resources.files("avgrid") / "demo") as folder:
        voices = run(folder / "study.yaml", out, quiet=quiet)
        if not voices.status.complete:
            return voices
        console.print()
        terminal.say(console, "Next, a subtitler sees twelve drawn faces, each with the same clips...")
        faces = run(folder / "faces.yaml", files.join(files.absolute(out), "faces"), quiet=True)
    if not faces.status.complete:
        return faces
    for name, outcome in {"Faces": faces, "Voices": voices}.items():
        console.print()
        terminal.say(console, f"{name}: {outcome.report.headline}")
        terminal.say(console, f"Open {files.join(outcome.report.path, 'report.html')}")
    return voices
