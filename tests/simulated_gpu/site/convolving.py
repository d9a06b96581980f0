"""The three products of a convolution, one filter tap at a time. Each fills the array that its name gives."""

from typing import NamedTuple

import numpy as np


class Geometry(NamedTuple):
    pre_padding: list[int]
    post_padding: list[int]
    stride: list[int]
    dilation: list[int]

    def response_lengths(self, image, weight):
        return [
            (length + before + after - (taps - 1) * dilation - 1) // stride + 1
            for length, taps, before, after, stride, dilation in zip(image[2:], weight[2:], *self)
        ]

    def padded(self, image):
        return np.pad(image, [(0, 0), (0, 0), *zip(self.pre_padding, self.post_padding)])

    def taps(self, weight, response):
        """For each tap, its index in a weight and the index of what it meets in a padded image."""
        for tap in np.ndindex(weight.shape[2:]):
            met = [
                slice(offset * dilation, offset * dilation + (length - 1) * stride + 1, stride)
                for offset, length, stride, dilation in zip(tap, response.shape[2:], self.stride, self.dilation)
            ]
            yield (..., *tap), (..., *met)


def _by_group(array, groups):
    """(batch, channels, ...) as (batch, groups, channels of a group, positions)."""
    return array.reshape(len(array), groups, array.shape[1] // groups, -1)


def _filters(tap, groups):
    return tap.reshape(groups, -1, tap.shape[1])


def fill_response(geometry, image, weight, response):
    padded, groups = geometry.padded(image), image.shape[1] // weight.shape[1]
    for tap, met in geometry.taps(weight, response):
        response += (_filters(weight[tap], groups) @ _by_group(padded[met], groups)).reshape(response.shape)


def fill_image(geometry, image, weight, response):
    padded, groups = geometry.padded(image), image.shape[1] // weight.shape[1]
    for tap, met in geometry.taps(weight, response):
        padded[met] += (_filters(weight[tap], groups).mT @ _by_group(response, groups)).reshape(padded[met].shape)
    inside = [slice(before, before + length) for before, length in zip(geometry.pre_padding, image.shape[2:])]
    image += padded[(..., *inside)]


def fill_weight(geometry, image, weight, response):
    padded, groups = geometry.padded(image), image.shape[1] // weight.shape[1]
    for tap, met in geometry.taps(weight, response):
        products = _by_group(response, groups) @ _by_group(padded[met], groups).mT
        weight[tap] = products.sum(0).reshape(weight.shape[:2])


FILLERS = {"response": fill_response, "image": fill_image, "weight": fill_weight}
