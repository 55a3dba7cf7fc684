"""Tables as spreadsheets save them give the clean table's result, or name what is unclear."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from gequiv_jax.data import assembly, sources
from gequiv_jax.data.targets import Request

COUNT = 24
SIZES = np.arange(COUNT) * 1.25 + 0.5


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("table"), np.random.default_rng(0)
    (folder / "images").mkdir()
    for i in range(COUNT):
        Image.fromarray(random.integers(0, 255, (8, 8), np.uint8)).save(
            folder / f"images/{i:03}.png"
        )
    return folder


def read(folder, head, row, encoding="utf-8", foot="", **request):
    text = head + "".join(row(i) + "\r\n" for i in range(COUNT)) + foot
    (folder / "t.csv").write_bytes(text.encode(encoding))
    return sources.read(str(folder / "t.csv"), request=Request(**request))


def comma(i):
    return str(SIZES[i]).replace(".", ",")


@pytest.mark.parametrize(
    ("head", "row", "encoding", "foot"),
    [
        ("file,size\n", lambda i: f"images/{i:03}.png,{SIZES[i]}", "utf-8", ""),
        ("file,size\n", lambda i: f'{i:03}.PNG,"{comma(i)}"', "utf-8-sig", ",\n"),
        ("Größen;\n;\nBild;µm\n", lambda i: rf"C:\x\images\{i:03}.png;{comma(i)}", "cp1252", ""),
        ("size\tname\n", lambda i: f"{SIZES[i]}\t{i:03}", "utf-16", "99\tTotal\n"),
        ("image,size\n", lambda i: f"{i},{SIZES[i]}", "utf-8", ""),
        ("", lambda i: f"images/{i:03}.png   {SIZES[i]}", "utf-8", ""),
    ],
)
def test_every_way_of_saving_gives_the_same_numbers(folder, head, row, encoding, foot):
    source = read(folder, head, row, encoding, foot)
    assert source.task == "regress"
    assert [int(file.stem) for file in source.parts["train"].files] == list(range(COUNT))
    np.testing.assert_array_equal(source.parts["train"].labels[:, 0], SIZES)


def test_a_workbook_with_a_title_and_a_column_of_splits(folder):
    rows = [[i, "ab"[i % 2], ("Train", "test")[i >= 20]] for i in range(COUNT)]
    table = pd.DataFrame([["My cells", "", ""], [""] * 3, ["file", "kind", "set"], *rows])
    table.to_excel(folder / "t.xlsx", header=False, index=False)
    parts = sources.read(str(folder / "t.xlsx")).parts
    assert parts["train"].labels.tolist() == ["a", "b"] * 10
    assert [file.stem for file in parts["test"].files] == ["020", "021", "022", "023"]


def test_ticks_and_lists_of_tags_give_the_same_labels(folder):
    ticks = read(folder, "file,a,b\n", lambda i: f"{i:03}.png,{'x' * (i % 2)},{int(i % 3 == 0)}")

    def tagged(i):
        return f"{i:03}.png,{';'.join(['a'] * (i % 2) + ['b'] * (i % 3 == 0))}"

    for source in ticks, read(folder, "file,tags\n", tagged, task="multilabel"):
        assert (source.task, list(source.names)) == ("multilabel", ["a", "b"])
        assert source.parts["train"].labels.tolist() == [[i % 2, i % 3 == 0] for i in range(COUNT)]


@pytest.mark.parametrize(
    ("head", "row", "cause"),
    [
        ("file,a,b\n", lambda i: f"{i:03}.png,cat,{i}", "--label"),
        ("file,a\n", lambda i: f"{i + 1:03}.png,{i % 2}", "names 024.png"),
        ("file,a\n", lambda i: f"{i // 2:03}.png,{i % 2}", "disagree"),
        ("file,a\n", lambda i: f"{i:03}.png,{('Cat', 'cat')[i % 2]}", "Spell them alike"),
        ("file,a\n", lambda i: f"{i:03}.png,{('x', 'x;y')[i % 2]}", "several labels"),
        ("file,a\n", lambda i: f'{i:03}.png,"1,{100 + i}"', "thousands or decimals"),
        ("file,a\n", lambda i: f"{i:03}.png,{i * i}", "--task=regress"),
    ],
)
def test_what_is_unclear_is_named(folder, head, row, cause):
    with pytest.raises((ValueError, FileNotFoundError), match=cause):
        read(folder, head, row)


def test_a_patient_stays_in_one_split_and_folds_test_each_image_once(folder):
    source = read(
        folder, "file,label,patient\n", lambda i: f"{i},{i % 2},p{i // 3}", split_by="patient"
    )
    draws = [assembly.Draw(folds=4, fold=fold) for fold in range(1, 5)]
    found = [assembly.assemble(source, draw) for draw in (assembly.Draw(), *draws)]
    for dataset in found:
        patients = [{int(f.stem) // 3 for f in split.files} for split in dataset.splits.values()]
        assert sum(map(len, patients)) == 8 and len(dataset.test)
    assert sorted(np.concatenate([dataset.test.rows for dataset in found[1:]])) == list(
        range(COUNT)
    )
