"""Trees shaped like the public data sets, with their quirks. Every row and label is made up."""

import json

import numpy as np
import openpyxl
import soundfile
from PIL import Image

US, UK = "United States English", "England English"
INDIA = "India and South Asia (India, Pakistan, Sri Lanka)"
VOICE_COLUMNS = [
    *("client_id", "path", "sentence_id", "sentence", "sentence_domain", "up_votes", "down_votes"),
    *("age", "gender", "accents", "variant", "locale", "segment"),
]
CFD_COUNTS = {"AF": 57, "AM": 52, "BF": 104, "BM": 93, "LF": 56, "LM": 52, "WF": 90, "WM": 93}
CFD_COUNTS |= {"MF": 62, "MM": 26, "IF": 52, "IM": 90}


def touch(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    return path


def write_json(path, value):
    touch(path).write_text(json.dumps(value), encoding="utf-8")
    return path


def voice_table(folder, clips, *, audio=False, name="validated.tsv"):
    """A language's folder, in the raw dialect. Each of `clips` replaces some of a row's values."""
    lines, locale = ["\t".join(VOICE_COLUMNS)], folder.name
    for n, clip in enumerate(clips):
        row = {"client_id": f"{locale}{n}", "path": f"common_voice_{locale}_{n}.mp3", "locale": locale}
        row |= {"sentence": f"Sentence {n}.", "up_votes": 2, "down_votes": 0} | clip
        lines.append("\t".join(str(row.get(column, "")) for column in VOICE_COLUMNS))
        if audio:
            hiss = np.random.default_rng(n).uniform(-0.3, 0.3, 12_800)
            soundfile.write(touch(folder / "clips" / row["path"]), hiss, 32_000, format="MP3")
    touch(folder / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    return folder / name


def chicago_tree(folder, counts=CFD_COUNTS, *, pictures=False):
    """Numbers restart in each group. IF-600 has two shots, and IM-600's shot is misnumbered."""
    root, people, paths = folder / "CFD Version 3.0", {"U.S.": [], "MR": [], "I": []}, []
    for letters, count in counts.items():
        for n in range(count):
            if letters[0] == "I":
                shots = {"IF0": ["306-2", "306-1"], "IM0": ["221"]}.get(f"{letters}{n}", ["100"])
                paths += [f"CFD-INDIA/CFD-{letters}-{600 + n}-{shot}-N.jpg" for shot in shots]
                model = f"{letters}{600 + n}-{shots[-1].replace('221', '220')}"
                people["I"].append([model, "I", letters[1], 20 + n])
            elif letters[0] == "M":
                paths.append(f"CFD-MR/CFD-{letters}-{300 + n}-001-N.jpg")
                people["MR"].append([f"{letters}-{300 + n}", "M", f"{letters[1]} ", 24 if n else None])
            else:
                model = f"{letters}-{200 + n}"
                paths.append(f"CFD/{model}/CFD-{model}-228-N.jpg")
                for other in ("001-A", "002-F", "003-HC", "004-HO") * (n == 0):
                    touch(root / "Images" / "CFD" / model / f"CFD-{model}-{other}.jpg")
                people["U.S."].append([model, *letters, None])
    for seed, path in enumerate(paths):
        touch(root / "Images" / path)
        if pictures:
            pixels = np.random.default_rng(seed).integers(0, 256, (18, 24, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(root / "Images" / path)
    touch(folder / "__MACOSX" / "CFD-AF-999-001-N.jpg")
    touch(root / "Images" / "CFD-MR" / "._CFD-MF-300-001-N.jpg")
    book = openpyxl.Workbook()
    book.active.title = "CFD 3.0 Codebook"
    for line in (["VarId", "VarLabel"], ["S001", "EthnicitySelf"], ["S002", "GenderSelf"]):
        book.active.append(line)
    for title, rows in {
        "CFD U.S. Norming Data": people["U.S."],
        "CFD-MR U.S. Norming Data": people["MR"],
        "CFD-I U.S. Norming Data": [[model, None, *rest] for model, _, *rest in people["I"]],
        "CFD-I INDIA Norming Data": people["I"],
    }.items():
        sheet = book.create_sheet(title)
        for line in (
            *([[title]] * 6),
            [None, "S001", "S002", "S003", "R002"],
            ["Model", "EthnicitySelf", "GenderSelf", "AgeSelf", "AgeRated", None, None, "FemaleProb"],
            [None, None, None, None, "R002_mean", "R002_sd"],
            *([*row, 77.7, 4.9, None, 0.5] for row in rows),
            *([[None, None, None, None, 0]] * 5),
        ):
            sheet.append(line)
    book.save(root / "CFD 3.0 Norming Data and Codebook.xlsx")
    return root


def conversations_v1(folder):
    def subject(part, name, videos, age, gender, tone):
        paths = [f"CasualConversations{part}/{name}/{name}_{n:02}.MP4" for n in range(videos)]
        label = {"age": age, "gender": gender, "skin-type": tone}
        return {name: {"files": paths, "dark_files": paths[1:2], "label": label}}

    subjects = subject("A", "9001", 4, "34", "Female", "4") | subject("NO", "0902", 1, "N/A", "N/A", "2")
    subjects |= subject("A", "9003", 1, "71", "Male", "6") | subject("A", "9004", 1, "18", "Female", "4")
    for video in (video for own in subjects.values() for video in own["files"]):
        touch(folder / video.replace("A/9003", "A 2/9003"))
    said = "[secondary_0.2_secondary] What do you cook? [primary_2.1_primary] Mostly soup. <spk_noise>"
    spoken = {"video_path": subjects["9001"]["files"][0], "subject_id": "9001", "transcription": said}
    write_json(folder / "CC_annotations" / "CasualConversations_transcriptions.json", [spoken])
    return write_json(folder / "CC_annotations" / "CasualConversations.json", subjects)


def conversations_v2(folder):
    videos = [
        {
            "video_name": name,
            "subject_id": name[:4],
            "age": age,
            "gender": gender,
            "native_language": "tamil",
            "geo_location": {"country": country},
            "fitzpatrick_skin_tone": {"type": f"type {tone}", "confidence": "high"},
            "monk_skin_tone": {"scale": f"scale {scale}", "confidence": "low"},
        }
        for name, age, gender, country, tone, scale in (
            ("0000_english_scripted_0.mp4", "29", "cis woman", "india", "iv", 6),
            ("9002_spanish_nonscripted_2.mp4", "prefer not to say", None, "mexico", "iii", 10),
            ("9003_portuguese_scripted_0.mp4", 64, "transgender man", "brazil", "vi", 1),
            ("9004_tagalog_nonscripted_1.mp4", 40, "non-binary", "philippines", "i", 2),
        )
    ]
    for video in videos:
        touch(folder / "CCv2_part_1" / video["video_name"])
    return write_json(folder / "CCv2_annotations" / "CasualConversationsV2.json", videos)


def bfw_tree(folder, people=4):
    """In each subgroup, 1 pair of the same person for each of `people`, and all pairs of two of them."""
    groups = [f"{e}_{g}" for e in ("asian", "black", "indian", "white") for g in ("females", "males")]
    pairs = []
    for index, group in enumerate(groups):
        names = [f"{group}/n9{index:02}{n:03}" for n in range(people)]
        pairs += [(f"{a}/0001_01.jpg", f"{b}/0002_01.jpg", int(a == b)) for a in names for b in names]
    for path in {path for pair in pairs for path in pair[:2]}:
        touch(folder / "bfw-cropped-aligned" / path)
    pairs.append(("black_females/n902000/0001_01.jpg", "white_females/n906000/0001_01.jpg", 0))
    pairs.append(("asian_females/n900000/0001_01.jpg", "asian_females/n002509/0139_03.jpg", 0))
    lines = [",label,fold,p1,p2,vgg16"]
    lines += [f"{n},{same},{n % 5 + 1},{a},{b},-0.03" for n, (a, b, same) in enumerate(pairs)]
    (table := folder / "bfw-v0.1.5-datatable.csv").write_text("\n".join(lines) + "\n")
    return table
