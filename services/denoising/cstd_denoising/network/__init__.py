"""The networks. They import only torch, torchvision, numpy and safetensors."""
