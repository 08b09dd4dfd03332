import copy

import pytest
import timm
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from metaderm import MetadermError
from metaderm.backbones.lora import ALPHA, add_lora
from metaderm.backbones.resolve import resolve_backbone

SETTINGS = {"weights": "weights.safetensors", "size": 32, "lora": 2, "steps": 2}


def test_it_starts_as_the_network_and_adds_a_product_of_low_rank():
    torch.manual_seed(0)
    plain, inputs = nn.Sequential(nn.Linear(5, 6), nn.Linear(6, 7)), torch.randn(3, 5)
    add_lora(network := copy.deepcopy(plain), rank=2, share=0.5)
    assert torch.equal(network(inputs), plain(inputs))
    down, up = (weight for weight in network.parameters() if weight.requires_grad)
    nn.init.normal_(up)
    torch.testing.assert_close(network(inputs), plain(inputs) + ALPHA / 2 * plain[0](inputs) @ down.T @ up.T)


@pytest.mark.parametrize(("name", "learner"), [("test_resnet", "finetune"), ("test_vit", "reptile")])
def test_a_run_trains_and_saves_only_the_changes(run, name, learner):
    save_file(state := timm.create_model(name).state_dict(), "weights.safetensors")
    adapting = {"adapt_layers": "all", "adapt_steps": 1}
    (record,) = run(learner=learner, backbone=f"timm:{name}", settings=SETTINGS | adapting, episodes=2)
    assert record.settings["inner_lr" if learner == "reptile" else "lr"] == 1e-4
    saved = load_file(record.path.parents[1] / "models" / f"{record.models[0]}.safetensors")
    kinds = {key.rpartition(".")[2] for key in saved if key.startswith("encoder.")}
    assert {"lora_up", "lora_down"} <= kinds and kinds.isdisjoint({"weight", "bias", "original"})

    encoder, images = record.open_model(device="cpu").encoder, torch.rand(2, 3, 32, 32)
    start = resolve_backbone(f"timm:{name}", [SETTINGS]).encoder()
    assert not torch.allclose(encoder(images), start(images))
    for key, weight in start.named_parameters():
        assert "lora" in key or torch.equal(weight, encoder.get_parameter(key))
    save_file({key: tensor + 1 for key, tensor in state.items()}, "weights.safetensors")
    with pytest.raises(MetadermError, match="have changed"):
        record.open_model()


def test_it_needs_pretrained_weights(run):
    with pytest.raises(MetadermError, match="lora needs a pretrained network"):
        run(settings={"lora": 2})
