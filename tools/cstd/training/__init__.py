"""Training. All but `prepare` runs with torch, numpy, scipy, pillow and safetensors alone."""
