"""Convert a pandas frame to the other forms that a table can take."""

import openpyxl


def plain(frame):
    return frame.apply(lambda c: c.astype(c.cat.categories.dtype) if c.dtype == "category" else c)


def without_zones(frame):
    return plain(frame).apply(lambda c: c.dt.tz_localize(None) if hasattr(c.dtype, "tz") else c)


def as_records(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def write_workbook(frame, path):
    book = openpyxl.Workbook()
    book.active.append(list(frame))
    for record in as_records(without_zones(frame)):
        book.active.append(list(record.values()))
    for name, *cells in book.active.columns:
        for cell in cells if name.value == "percent" else ():
            cell.number_format = "0.0%"
    book.save(path)
