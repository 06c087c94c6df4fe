from .learning import unet as unet
from .scanning import gating as gating
from .scanning import water_and_fat as water_and_fat
