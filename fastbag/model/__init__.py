"""A fitted model: its trees and bags, prediction, pruning, calibration and the model file."""
