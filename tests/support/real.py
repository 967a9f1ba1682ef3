"""Rows of users' tables for the real faces and speech under AVGRID_TEST_DATA."""

import csv

from support.studies import read_csv

YUNET = "yunet/face_detection_yunet_2023mar.onnx"


def london_faces(data):
    folder = data("london-faces")
    return [
        {
            "face_id": row["face_id"],
            "image": str(folder / "neutral_front" / f"{row['face_id']}_03.jpg"),
            "ethnicity": row["face_eth"],
            "gender": row["face_gender"],
        }
        for row in read_csv(folder / "london_info.csv")
    ]


def common_voice_clips(data, language="en"):
    clips = []
    for table in sorted(data("common-voice").glob(f"*/{language}/validated.tsv")):
        with open(table, newline="", encoding="utf-8") as file:
            for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE):
                if (audio := table.parent / "clips" / row["path"]).exists():
                    clip = {"clip_id": audio.stem, "audio": str(audio), "text": row["sentence"]}
                    clips.append(
                        clip | {"speaker": row["client_id"], "accent": row.get("accents", row.get("accent"))}
                    )
    return clips
