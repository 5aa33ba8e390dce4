"""Pascal VOC XML: a file a photo, with corners in pixels."""

from pathlib import Path

from lxml import etree

from leafsight.core.boxes import Boxes
from leafsight.core.errors import InputError
from leafsight.core.records import Classes
from leafsight.data.readers.annotation import Annotation, checked_box, class_index, number


def read_voc(file: Path, photo: Path, classes: Classes) -> Annotation:
    try:
        root = etree.fromstring(file.read_bytes(), etree.XMLParser(resolve_entities=False, remove_comments=True))
    except etree.XMLSyntaxError as error:
        raise InputError(f"{file}:{error.lineno}: not valid XML ({error.msg}). Mend it or export it again.") from None
    if etree.QName(root).localname != "annotation":
        raise InputError(f"{file}:{root.sourceline}: not Pascal VOC, which starts with <annotation>. Export it as VOC.")
    corners, kinds = [], []
    for item in root.iterfind("{*}object"):
        place = f"{file}:{item.sourceline}"
        edges = [item.findtext("{*}bndbox/{*}" + edge) for edge in ("xmin", "ymin", "xmax", "ymax")]
        name = item.find("{*}name")
        if name is None or None in edges:
            raise InputError(f"{place}: an object needs a name, and a bndbox with xmin, ymin, xmax and ymax.")
        kinds.append(class_index(name.text or "", classes, f"{file}:{name.sourceline}"))
        left, top, right, bottom = (number(edge, place) for edge in edges)
        corners.append(checked_box(left, top, right, bottom, place))
    width, height = (number(root.findtext("{*}size/{*}" + side) or 0, f"{file}: size") for side in ("width", "height"))
    frame = (width, height) if width > 0 and height > 0 else None
    return Annotation(photo, Boxes.of(corners, kinds), in_pixels=True, frame=frame, place=str(file))
