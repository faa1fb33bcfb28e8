"""The mathematics: arrays and frames in, frames out. No paths, no printing."""
