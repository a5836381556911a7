"""Cells, files and images as other programs write them, for the tests and the fuzzer."""

import bz2
import gzip
import io
import json
import lzma
import zipfile

import numpy as np
import pandas as pd
import PIL.Image
import pyarrow as pa

SETS = {
    "json": ['["wifi", "hot tub", null]', '["wifi"]', "[]"],
    "list": ["['wifi', 'hot tub', nan]", "['wifi']", "nan"],
    "tuple": ["('wifi', 'hot tub')", "('wifi',)", "()"],
    "set": ["{'wifi', 'hot tub'}", "frozenset({'wifi'})", "set()"],
    "numpy 1": ["['wifi'\n 'hot tub']", "array(['wifi'], dtype='<U4')", "array([], dtype=float64)"],
    "numpy 2": ["[np.str_('wifi'), np.str_('hot tub')]", "[b'wifi']", "[]"],
    "postgres": ['{wifi,"hot tub",NULL}', "{wifi}", "{}"],
    "spark": ["[wifi, hot tub, null]", "[wifi]", "[]"],
    "scala": ["WrappedArray(wifi, hot tub)", "ArraySeq(wifi)", "WrappedArray()"],
    "r": ['c("wifi", "hot tub", NA)', "wifi", "character(0)"],
    "nested json": ['[["wifi"], ["hot tub"]]', '[["wifi"], []]', "[[]]"],
    "nested postgres": ['{{wifi},{"hot tub"}}', "{{wifi}}", "{}"],
    "nested spark": ["[[wifi], [hot tub]]", "[[wifi]]", "[[]]"],
    "bars in brackets": ["[wifi|hot tub]", "[wifi]", "[]"],
}


VECTORS = [
    *(
        "1.5 2 -3",
        "1.5;2;-3",
        "(1.5, 2, -3)",
        "[ 1.5  2.\n -3. ]",
        '["1.5", "2", "-3"]',
        "{1.5,2,-3}",
        "c(1.5, 2L, -3)",
    ),
    *("[np.float64(1.5), np.int64(2), np.float32(-3.0)]", "array([ 1.5,  2. , -3. ], dtype=float32)"),
    *("tensor([1.5, 2., -3.])", "DenseVector([1.5, 2.0, -3.0])", "WrappedArray(1.5, 2.0, -3.0)", "[[1.5], [2], [-3]]"),
]


FRAME = pd.DataFrame({"x": [0.5, 18.0, None], "y": ["a", 'say "b", \\ twice', "c d"]})

CSV = FRAME.to_csv(index=False).encode()


def written(save):
    save(file := io.BytesIO())
    return file.getvalue()


def zipped(members):
    def save(file):
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)

    return written(save)


def arrow_stream(file):
    with pa.ipc.new_stream(file, (table := pa.table(FRAME)).schema) as writer:
        writer.write_table(table, 2)


FILES = {
    "spark.csv": 'x,y\n0.5,a\n18,"say \\"b\\", \\\\ twice"\n,c d\n',
    "r.txt": '"x" "y"\n"1" 0.5 "a"\n"2" 18 "say \\"b\\", \\\\ twice"\n"3" NA "c d"\n',
    "r.tsv": 'x\ty\n1\t0.5\ta\n2\t18\tsay "b", \\ twice\n5\tNA\tc d\n',
    "r.csv": '"x","y"\n"1",0.5,"a"\n"2",18,"say ""b"", \\ twice"\n"3",NA,"c d"\n',
    "aligned.data": '    x   y\r\n  0.5   a  \r\n\r\n 18.0\t"say ""b"", \\ twice"\r\n   NA   "c d"',
    "spaces.txt": FRAME.to_csv(index=False, sep=" "),
    "array.json": FRAME.to_json(orient="records"),
    "indented_array.json": "\ufeff\n" + FRAME.to_json(orient="records", indent=2),
    "jq.json": "\n".join(json.dumps(row, indent=2) for row in json.loads(FRAME.to_json(orient="records"))),
    "array.json.gz": gzip.compress(FRAME.to_json(orient="records").encode()),
    "in.csv.bz2": bz2.compress(CSV[:9]) + bz2.compress(CSV[9:]),
    "in.csv.zst": pa.compress(CSV, "zstd", asbytes=True),
    "in.csv.xz": lzma.compress(CSV),
    "in.feather": written(lambda file: FRAME.astype({"y": "category"}).to_feather(file, chunksize=2)),
    "in.arrow": written(arrow_stream),
    "in.xlsx": written(lambda file: FRAME.to_excel(file, index=False, startrow=2, startcol=1)),
    "csv.zip": zipped({"README.md": "Hello", "__MACOSX/._in.csv": "\0", "data/": "", "data/in.csv": CSV}),
    "parquet.zip": zipped({"./in.parquet": FRAME.to_parquet()}),
    "gzip.zip": zipped({"in.csv.gz": gzip.compress(CSV)}),
}


SIZE = (2, 3)
RGBA = np.random.default_rng(0).integers(0, 255, (*SIZE, 4), np.uint8).repeat(16, 0).repeat(16, 1)
RGBA[:16, :, 3], RGBA[16:, :, 3] = 255, 0
RGB = PIL.Image.fromarray(RGBA).convert("RGB")


def saved(image, format, **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def turned(format, orientation, endian="<"):
    exif = PIL.Image.Exif()
    exif.endian, exif[271], exif[274] = endian, "A camera", orientation
    return saved(RGB, format, exif=exif.tobytes(), quality=100, lossless=True, subsampling=0)


IMAGES = {
    **{f"JPEG turned {number}": turned("JPEG", number) for number in range(10)},
    **{f"{format} turned": turned(format, 6, ">") for format in ("JPEG", "PNG", "WEBP")},
    **{
        f"{format} with alpha": saved(PIL.Image.fromarray(RGBA), format, lossless=True)
        for format in ("PNG", "WEBP", "BMP", "GIF")
    },
    **{f"{format} with a palette": saved(RGB.quantize(6), format) for format in ("PNG", "BMP", "GIF")},
    **{f"{format} with a clear colour": saved(RGB.quantize(6), format, transparency=2) for format in ("PNG", "GIF")},
    **{f"{format} in grey": saved(RGB.convert("L"), format) for format in ("PNG", "BMP", "JPEG")},
    "grey with alpha": saved(PIL.Image.fromarray(RGBA).convert("LA"), "PNG"),
    "one bit": saved(RGB.convert("1"), "PNG"),
    "CMYK": saved(RGB.convert("CMYK"), "JPEG"),
    "WebP": saved(RGB, "WEBP", lossless=True),
    "BMP": saved(RGB, "BMP"),
}
