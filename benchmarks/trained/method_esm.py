"""ESM-2, with the mean over a domain's residues. The first run fills the cache, and later ones read it."""

from pathlib import Path

import torch
from transformers import AutoModel, AutoTokenizer

import pytest_foldbench as foldbench

MODEL = "facebook/esm2_t6_8M_UR50D"
CACHE = Path(__file__).parent / ".embedding_cache"


def load_esm():
    """Return a function that gives each domain of a batch a tensor of shape (residues, 320)."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModel.from_pretrained(MODEL, add_pooling_layer=False).eval()

    @torch.inference_mode()
    def embed_domains(domains):
        tokens = tokenizer([domain.sequence for domain in domains], padding=True, return_tensors="pt")
        states = model(**tokens).last_hidden_state
        # Without the start token, the end token and the padding.
        return [state[1 : len(domain.sequence) + 1] for domain, state in zip(domains, states, strict=True)]

    return embed_domains


@foldbench.method(scope="session")
def esm2():
    return foldbench.embeddings(load_esm(), pool="mean", batch_size=32, cache=CACHE, key=MODEL)
