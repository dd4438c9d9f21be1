from ga_plugin.cli.summary import print_metrics


def build_class_metrics(name, box_count):
    values = dict(boxes=box_count, AP=0.5, precision=-1, recall=0.25)
    return {f'class/{name}/{column}': value for column, value in values.items()}


def test_columns_align_by_display_width_and_names_are_literal_text(capsys):
    metrics = {'coco/bbox_mAP': 0.5, 'proposal/AR@1000': -1, 'missed/no_anchor': 0.25}
    for name, box_count in (('猫', 3), ('[red]a[/] :cat:', 1200), ('\x1b[2J', 1)):
        metrics |= build_class_metrics(name, box_count)
    print_metrics(metrics)
    assert capsys.readouterr().out.splitlines() == [
        'coco/bbox_mAP     0.500',
        'proposal/AR@1000    n/a',
        'Missed objects: 25% no anchor',
        'class            boxes     AP  precision  recall',
        '[red]a[/] :cat:  1,200  0.500        n/a   0.250',
        '猫                   3  0.500        n/a   0.250',
        r"'\x1b[2J'            1  0.500        n/a   0.250",
    ]


def test_long_row_is_neither_wrapped_nor_truncated(capsys, monkeypatch):
    monkeypatch.setenv('COLUMNS', '40')
    name = ' '.join(['word'] * 100)
    print_metrics(build_class_metrics(name, 7))
    _header, row = capsys.readouterr().out.splitlines()
    assert row.rsplit(maxsplit=4) == [name, '7', '0.500', 'n/a', '0.250']
