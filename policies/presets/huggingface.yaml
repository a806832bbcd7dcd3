# Models and data sets from Hugging Face
network:
  allow:
    - huggingface.co
    - cdn-lfs.huggingface.co
    - "*.hf.co"
