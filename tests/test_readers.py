import json

import numpy as np
import pytest
from helpers import write_photo
from PIL import Image, ImageOps

from leafsight.core.errors import InputError
from leafsight.core.records import Classes
from leafsight.data.readers.sources import read_labelled
from leafsight.data.reading import PhotoReader

CLASSES = Classes(("rust", "leaf spot"))
BOX = [0.25, 0.125, 0.75, 0.5]  # On 96 × 64 pixels: 24, 8, 72, 32.
YOLO = "1 0.5 0.3125 0.5 0.375\n"


def voc(name="leaf spot", box=(24, 8, 72, 32), size=(96, 64)):
    edges = "".join(f"<{tag}>{value}</{tag}>" for tag, value in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True))
    return (
        f"<annotation>\n<size><width>{size[0]}</width><height>{size[1]}</height></size>\n"
        f"<object>\n<name>{name}</name><bndbox>{edges}</bndbox></object></annotation>"
    )


def coco(name="leaf spot", bbox=(24, 8, 48, 24), file_name="a.jpg"):
    return json.dumps(
        {
            "images": [{"id": 7, "file_name": file_name, "width": 96, "height": 64}],
            "categories": [{"id": 0, "name": "an unused parent"}, {"id": 3, "name": name}],
            "annotations": [{"id": 1, "image_id": 7, "category_id": 3, "bbox": bbox}],
        }
    )


def read(source):
    reader = PhotoReader(CLASSES)
    return reader.photos(read_labelled(source, CLASSES), "train"), reader.notes


def lay_out(root, photo, label, text):
    write_photo(root / photo)
    (root / label).parent.mkdir(parents=True, exist_ok=True)
    (root / label).write_bytes(text.encode())
    return (root / photo).parent


@pytest.mark.parametrize(
    ("photo", "label", "text"),
    [
        ("images/train/a.jpg", "labels/train/a.txt", YOLO),
        ("train/images/a.jpg", "train/labels/a.txt", "\ufeff" + YOLO.replace("\n", "\r\n\r\n")),
        ("images/é 50%?.v1.JPG", "labels/é 50%?.v1.txt", YOLO),
        ("flat/a.png", "flat/a.txt", "1 0.25 0.125 0.75 0.2 0.5 0.5"),
        ("JPEGImages/a.jpg", "Annotations/a.xml", voc()),
        ("flat/a.jpg", "flat/a.xml", voc(" Leaf Spot ", (48, 16, 144, 64), (192, 128))),
        ("flat/a.jpg", "flat/a.xml", voc(size=(0, 0))),
        ("train/a.jpg", "train/_annotations.coco.json", coco()),
        ("train2017/a.jpg", "annotations/instances_train2017.json", coco(file_name="C:\\photos\\a.jpg")),
    ],
)
def test_every_format_gives_the_same_box(tmp_path, photo, label, text):
    (found,), notes = read(lay_out(tmp_path, photo, label, text))
    np.testing.assert_allclose(found.boxes.xyxy, [BOX], atol=1e-6)
    assert (found.boxes.classes.tolist(), found.label, notes) == ([1], "leaf spot", [])


@pytest.mark.parametrize(
    ("label", "text", "message"),
    [
        ("a.txt", YOLO + "1 48 20 48 24", r"a\.txt:2: these look like pixels"),
        ("a.txt", "2 0.5 0.5 0.1 0.1", r"a\.txt:1: unknown class 2"),
        ("a.txt", "0 0.5 0.5 0.1", r"a\.txt:1: 4 values"),
        ("a.txt", "0 0,5 0,5 0,1 0,1", r"a\.txt:1: '0,5' is not a number"),
        ("a.txt", "0 nan 0.5 0.1 0.1", "not a number"),
        ("a.txt", "0 0.5 0.5 -0.1 0.1", "negative width"),
        ("a.xml", voc("rusty"), r"a\.xml:4: unknown class 'rusty'. Did you mean 'rust'"),
        ("a.xml", voc()[:-5], r"a\.xml:4: not valid XML"),
        ("a.xml", voc(box=(24, 8, 720, 320)), "far outside"),
        ("x.json", coco("blight"), "annotation 1: unknown class"),
        ("x.json", coco(file_name="b.jpg"), r"b\.jpg is not in"),
        ("x.json", coco(bbox=(1, 2)), "not COCO JSON"),
        ("x.json", "{\n,", r"x\.json:2: not valid JSON"),
    ],
)
def test_a_broken_label_is_refused_by_file_and_line(tmp_path, label, text, message):
    with pytest.raises(InputError, match=message):
        read(lay_out(tmp_path, "a.jpg", label, text))


def test_a_box_past_the_edge_is_clipped_and_counted(tmp_path):
    (photo,), (note,) = read(lay_out(tmp_path, "a.jpg", "a.txt", "0 0.837 0.5 0.4 0.2"))
    assert photo.boxes.xyxy[0, 2] == 1
    assert "clipped" in note.text


def test_only_an_empty_label_file_means_no_boxes(tmp_path):
    lay_out(tmp_path, "empty.jpg", "empty.txt", "")
    lay_out(tmp_path, "flat.jpg", "flat.txt", "0 0.5 0.5 0 0")
    lay_out(tmp_path, "zero.jpg", "zero.txt", YOLO)
    (tmp_path / "zero.jpg").write_bytes(b"")
    write_photo(tmp_path / "unlabelled.jpg")
    (tmp_path / "._empty.jpg").write_bytes(b"resource fork")
    (photo,), notes = read(tmp_path)
    assert (photo.path.name, photo.label, len(photo.boxes)) == ("empty.jpg", "healthy", 0)
    assert [note.files for note in notes] == [
        (str(tmp_path / "unlabelled.jpg"),),
        (f"{tmp_path / 'zero.jpg'} (the file is empty)",),
        (str(tmp_path / "flat.txt"),),
    ]


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_drawn_on_the_stored_pixels_follow_the_rotation(tmp_path, orientation):
    pixels = np.zeros((64, 96, 3), np.uint8)
    pixels[8:32, 12:48] = 255
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(pixels).save(tmp_path / "a.png", exif=exif)
    (tmp_path / "a.xml").write_text(voc(box=(12, 8, 48, 32)))
    (photo,), _ = read(tmp_path)
    with Image.open(photo.path) as image:
        np.testing.assert_allclose(photo.boxes.scaled(64, 96).xyxy[0], ImageOps.exif_transpose(image).getbbox(), 1e-5)


@pytest.mark.parametrize(
    "text",
    [
        "photo,label\nin/a.jpg,rust\n",
        "\ufeffLabel;Photo\r\n RUST ;in\\a.jpg\r\n;\r\n",
        'Survey of May\n\nnote\tfilename\tclass\n"two\nlines"\tin/a.jpg\trust',
    ],
)
def test_a_csv_as_spreadsheets_save_it(tmp_path, text):
    lay_out(tmp_path, "in/a.jpg", "list.csv", text)
    (photo,), _ = read(tmp_path / "list.csv")
    assert (photo.path, photo.label, photo.boxes) == (tmp_path / "in/a.jpg", "rust", None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.jpg,rust", ":1: no header"),
        ("photo,label\n", "no rows"),
        ("photo,label\na.jpg,", ":2: a cell is empty"),
        ("photo,label\nb.jpg,rust", ":2: .* does not exist"),
        ("photo,label\na.jpg,rust\na.jpg,healthy", ":3: .* two classes"),
    ],
)
def test_a_broken_csv_is_refused_by_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(lay_out(tmp_path, "a.jpg", "list.csv", text) / "list.csv")


def test_accents_match_however_they_are_stored(tmp_path):
    lay_out(tmp_path, "\u00e9.jpg", "list.csv", "photo,label\ne\u0301.jpg,rust")
    assert read(tmp_path / "list.csv")[0][0].path.name == "\u00e9.jpg"


def test_class_folders(tmp_path):
    write_photo(tmp_path / "Rust/week 1/a.jpg")
    write_photo(tmp_path / "healthy/b.jpg", 1)
    assert {photo.path.name: photo.label for photo in read(tmp_path)[0]} == {"a.jpg": "rust", "b.jpg": "healthy"}
    write_photo(tmp_path / "leafspot/c.jpg", 2)
    with pytest.raises(InputError, match="Did you mean 'leaf spot'"):
        read(tmp_path)
