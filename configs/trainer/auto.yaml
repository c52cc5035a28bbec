# Arguments of Lightning's Trainer. Add others with a plus, as in +trainer.gradient_clip_val=1.
accelerator: auto # a GPU if there is one
devices: 1
precision: auto # for networks: bf16-mixed on a GPU that has it, else 32-true
enable_progress_bar: true
