"""The texture transformer: global hard matching of Q to K, and the transfer of V."""

import torch
from torch import Tensor
from torch.nn import functional as F

SCORES_AT_ONCE = {"cpu": 1 << 21, "cuda": 1 << 28}  # The whole matrix would be 1 GiB at 512².
RUN = 64


def match(query: Tensor, keys: Tensor, patch: int) -> tuple[Tensor, Tensor]:
    """For each query position, the most similar position in any reference, by cosine.

    Takes Q (B, C, h, w) and K (B, R, C, h', w'). Returns the index (B, h, w) into the flattened
    (R, h', w'), and the cosine S (B, 1, h, w).
    """
    batch, _, height, width = query.shape
    q = _unit_patches(query, patch)
    k = _unit_patches(keys.flatten(0, 1), patch).reshape(batch, -1, q.shape[-1])
    with torch.no_grad():
        tried = torch.arange(k.shape[1], device=k.device)
        tried = F.pad(tried, (0, -len(tried) % RUN))  # With the first place again.
        rows = max(1, SCORES_AT_ONCE[k.device.type] // (batch * len(tried)))
        columns = k[:, tried].mT.contiguous()
        index = tried[torch.cat([_argmax(b @ columns) for b in q.split(rows, 1)], 1)]
    similarity = (q * _taken(k, index[..., None])[:, :, 0]).sum(-1)
    return index.view(batch, height, width), similarity.view(batch, 1, height, width)


def transfer(values: list[Tensor], index: Tensor) -> list[Tensor]:
    """T at each scale: the matched 3×3-cell patches of V, averaged where they overlap.

    Takes V as (B, R, C, s·h', s·w') for s = 4, 2, 1 and returns (B, C, s·h, s·w). A cell is the
    s×s block under one quarter-scale position.
    """
    batch, references, _, rows, columns = values[-1].shape
    height, width = index.shape[1:]
    sources = _source_cells(index, references, rows, columns)
    transferred = []
    for value in values:
        channels, s = value.shape[2], value.shape[3] // rows
        cells = value.reshape(-1, channels, rows, s, columns, s).permute(0, 2, 4, 3, 5, 1)
        table = F.pad(cells.flatten(3), (0, 0, 1, 1, 1, 1)).flatten(0, 2)
        mean = F.embedding_bag(sources, table.float(), mode="sum").to(value.dtype) / 9
        blocks = mean.view(batch, height, width, s, s, channels).transpose(2, 3)
        transferred.append(blocks.reshape(batch, height * s, width * s, -1).permute(0, 3, 1, 2))
    return transferred


def _argmax(scores: Tensor) -> Tensor:
    """Along the last axis, in two rounds, since a maximum is vectorised and its index is not."""
    runs = scores.unflatten(-1, (-1, RUN))
    within = runs.amax(-2).max(-1).indices
    column = runs.gather(-1, within[..., None, None].expand(*runs.shape[:-1], 1))[..., 0]
    index: Tensor = column.max(-1).indices * RUN + within
    return index


def _taken(rows: Tensor, index: Tensor) -> Tensor:
    """(B, N, C) at (B, M, K), as (B, M, K, C)."""
    first = rows.shape[1] * torch.arange(len(rows), device=rows.device)
    return F.embedding(index + first[:, None, None], rows.flatten(0, 1))


def _unit_patches(features: Tensor, patch: int) -> Tensor:
    """(B, C, h, w) to (B, h·w, C·patch²), each of length 1."""
    patches = features.flatten(2) if patch == 1 else F.unfold(features, patch, padding=patch // 2)
    return F.normalize(patches.mT, dim=-1)


def _source_cells(index: Tensor, references: int, rows: int, columns: int) -> Tensor:
    """(B·h·w, 9): the row of the zero-bordered table that each of a cell's neighbours offers."""
    batch, height, width = index.shape
    image = index // (rows * columns) + references * torch.arange(batch).to(index)[:, None, None]
    row, column = index // columns % rows + 1, index % columns + 1
    centres = F.pad((image * (rows + 2) + row) * (columns + 2) + column, (1, 1, 1, 1))
    proposals = []
    for dy in (-1, 0, 1):
        for dx in (-1, 0, 1):
            centre = centres[:, 1 - dy : 1 - dy + height, 1 - dx : 1 - dx + width]
            # Beyond the image there is no neighbour; row 0 of the table is border, so zero.
            proposals.append((centre + dy * (columns + 2) + dx) * (centre > 0))
    return torch.stack(proposals, -1).view(-1, 9)
