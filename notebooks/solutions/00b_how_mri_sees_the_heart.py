"""Worked solutions to lesson 0b."""

import numpy as np


def steady_signal(t1, t2, flip):
    angle = np.radians(flip)
    return np.sin(angle) / (1 + np.cos(angle) + (1 - np.cos(angle)) * t1 / t2)


def best_flip(t1, t2):
    return np.degrees(2 * np.arctan(np.sqrt(t2 / t1)))


def reconstruct(kspace, keep):
    rows, columns = kspace.shape
    kept = kspace.copy()
    kept[np.abs(np.fft.fftfreq(rows, 1 / rows)) > keep] = 0
    kept[:, np.abs(np.fft.fftfreq(columns, 1 / columns)) > keep] = 0
    return np.abs(np.fft.ifft2(kept))


def gather_lines(kspaces, frame_of_line):
    return np.array([kspaces[frame, row] for row, frame in enumerate(frame_of_line)])
