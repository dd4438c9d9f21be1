"""The method on tensors. This package imports only torch and torchvision.

Shape letters, used throughout:
    B  images in the batch        L  pyramid levels            C  cells in one image's pyramid
    D  feature channels           A  anchor shapes per cell    G  gt boxes in the batch
    K  selected cells or anchors  P  (anchor, gt box) pairs

A *flat index* identifies a cell across the batch: batch_idx * C + cell index. Points are (x, y) and sizes are (w, h).
Geometry is float32 under any autocast, because the area of a large box overflows float16.
"""
