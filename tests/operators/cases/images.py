from tests.operators.case import Case, spread

IMAGES = (2, 2, 4, 5)
AFFINE = {"transform_type": "affine", "target_shape": (3, 4)}

CASES = [
    Case("GridGenerator", (2, 6), **AFFINE),
    Case("GridGenerator", IMAGES, transform_type="warp"),
    Case("BilinearSampler", IMAGES, spread((2, 2, 3, 3), -1.4, 1.4)),
    Case("SpatialTransformer", IMAGES, spread((2, 6), -0.8, 0.8), sampler_type="bilinear", **AFFINE),
    Case("UpSampling", IMAGES, scale=3, sample_type="nearest"),
    Case("UpSampling", (1, 2, 4, 2), (1, 3, 2, 1), scale=2, sample_type="nearest"),
    Case("UpSampling", (1, 2, 4, 2), (1, 2, 2, 1), scale=1, sample_type="nearest", multi_input_mode="sum"),
    Case("UpSampling", IMAGES, (2, 1, 4, 4), scale=2, sample_type="bilinear", num_filter=2),
    Case("UpSampling", IMAGES, (2, 1, 5, 5), scale=3, sample_type="bilinear", num_filter=2),
    Case("Crop", IMAGES, h_w=(2, 3), offset=(1, 2)),
    Case("Crop", IMAGES, (2, 1, 1, 2), center_crop=True),
    Case("_contrib_AdaptiveAvgPooling2D", IMAGES, output_size=(3, 2)),
    Case("_contrib_AdaptiveAvgPooling2D", IMAGES, output_size=7).without_onednn(),
    Case("_contrib_BilinearResize2D", IMAGES, height=7, width=3),
    Case("_contrib_BilinearResize2D", IMAGES, scale_height=1.5, scale_width=0.7, align_corners=False),
    Case("_contrib_BilinearResize2D", IMAGES, scale_height=2, scale_width=2, mode="odd_scale"),
    Case("_contrib_BilinearResize2D", IMAGES, mode="to_even_up"),
    Case("_contrib_BilinearResize2D", IMAGES, (2, 2, 1, 6), mode="like"),
    Case("im2col", IMAGES, kernel=(2, 3), stride=(2, 1), pad=(1, 0), dilate=(1, 2)),
    Case("col2im", (2, 4, 10), output_size=(4, 2), kernel=(2, 1), pad=(1, 0)),
    Case("Correlation", IMAGES, IMAGES, kernel_size=3, pad_size=2, stride1=2),
    Case("Correlation", IMAGES, IMAGES, max_displacement=2, stride2=2, pad_size=1, is_multiply=False),
    Case("GroupNorm", (2, 4, 3), (2,), (2,), num_groups=2),
]
