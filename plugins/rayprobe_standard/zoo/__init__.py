"""What the timm and torchvision plugins share."""
