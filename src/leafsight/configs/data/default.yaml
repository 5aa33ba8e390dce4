path: null # A data.yaml or its folder. null generates the demo.
image_size: auto # The long side that photos are resized to.
crop: auto # The longest side of a training sample. Below image_size, training sees parts of photos.
batch_size: auto
workers: auto # Loader processes.
cache_gb: 4 # Decoded photos kept in memory.
demo_photos: 240 # Boxed training photos in the demo.
