"""Turn values that other projects recorded into goldens. Nothing here needs TensorFlow."""
