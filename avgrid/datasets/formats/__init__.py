"""The layouts in which any speech corpus may come: Kaldi's, NeMo's, Lhotse's, Hugging Face's and folders."""
