"""The files beside a model: arrays, labels and folders of inputs."""
