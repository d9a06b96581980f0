from tests.operators.case import Case, given, spread

MAPS = (2, 3, 7, 9)
PROPER = [
    [0, 1.2, 2.1, 13.3, 9.4],
    [1, 0, 0, 17, 13],
    [1, 5, 3, 6, 4.5],
    [0, -7.3, -5.2, 6.1, 30.4],
    [1, 11.2, 8.3, 41.1, 19.2],
    [0, 40, 50, 60, 70],
]
EMPTY_AND_INVERTED = [[1, 4.2, 6.2, 4.2, 6.2], [0, 12.4, 9.2, 3.1, 2.2]]
ROIS = given(PROPER + EMPTY_AND_INVERTED)
PADDED = given([[-1, 1, 1, 9, 9], *PROPER[:2]])
SCORE_MAPS = (2, 18, 7, 9)


def deformable_pooling(data, rois, trans=None, **attributes):
    inputs = [spread(trans)] if trans else []
    return Case("_contrib_DeformablePSROIPooling", data, rois, *inputs, no_trans=not trans, **attributes)


CASES = [
    Case("ROIPooling", MAPS, ROIS, pooled_size=(3, 2), spatial_scale=0.5),
    Case("ROIPooling", (2, 20, 7, 9), PADDED, pooled_size=(2, 7), spatial_scale=1),
    Case("_contrib_ROIAlign", MAPS, ROIS, pooled_size=(3, 2), spatial_scale=0.5),
    Case("_contrib_ROIAlign", (2, 20, 7, 9), ROIS, pooled_size=(2, 3), spatial_scale=0.5, sample_ratio=2),
    Case("_contrib_ROIAlign", MAPS, given(PROPER), pooled_size=(2, 2), spatial_scale=0.4, aligned=True),
    Case("_contrib_ROIAlign", (2, 12, 5, 6), ROIS, pooled_size=(2, 3), spatial_scale=0.3, position_sensitive=True),
    Case("_contrib_ROIAlign", MAPS, given([[1, -300, -207, 280, 90]]), pooled_size=(1, 2), spatial_scale=1),
    Case("_contrib_ROIAlign", MAPS, PADDED, pooled_size=(2, 2), spatial_scale=0.5).differs(
        "MXNet's CPU kernel leaves the output of a padding roi unwritten"
    ),
    Case("ROIPooling", MAPS, given([[2, 1, 1, 9, 9], *PROPER[:2]]), pooled_size=(2, 2), spatial_scale=0.5),
    Case("_contrib_PSROIPooling", SCORE_MAPS, ROIS, spatial_scale=0.5, output_dim=2, pooled_size=3),
    Case("_contrib_PSROIPooling", (2, 20, 7, 9), ROIS, spatial_scale=0.25, output_dim=5, pooled_size=4, group_size=2),
    Case("_contrib_PSROIPooling", SCORE_MAPS, ROIS, spatial_scale=1, output_dim=2, pooled_size=2, group_size=3),
    deformable_pooling(SCORE_MAPS, ROIS, spatial_scale=0.5, output_dim=2, group_size=3, pooled_size=3),
    deformable_pooling(
        SCORE_MAPS, ROIS, (8, 4, 3, 3), spatial_scale=0.5, output_dim=2, group_size=3, pooled_size=3, trans_std=0.1
    ),
    deformable_pooling(
        (2, 24, 7, 9),
        ROIS,
        (8, 4, 2, 2),
        spatial_scale=0.4,
        output_dim=24,
        group_size=1,
        pooled_size=3,
        part_size=2,
        sample_per_part=4,
        trans_std=0.2,
    ),
]
