"""Problem sizes from public benchmarks, and from applications."""

# The contractions of the TCCG benchmark (Paul Springer and Paolo Bientinesi) at its double-precision extents, as
# row-major specs. Extents follow the modes in alphabetical order.
TCCG = [
    ("adb,cd->cba", (312, 312, 24, 312)),
    ("acd,db->cba", (312, 24, 296, 312)),
    ("aebd,ce->dcba", (72, 72, 24, 72, 72)),
    ("aced,eb->dcba", (72, 24, 72, 72, 72)),
    ("dabe,ec->dcba", (72, 72, 24, 72, 72)),
    ("dabfe,fc->edcba", (48, 32, 24, 32, 48, 32)),
    ("afbce,df->edcba", (48, 32, 32, 24, 48, 48)),
    ("dacfe,fb->edcba", (48, 24, 32, 32, 48, 32)),
    ("ae,dcbe->dcba", (72, 72, 72, 72, 72)),
    ("be,dcea->dcba", (72, 72, 72, 72, 72)),
    ("ce,deba->dcba", (72, 72, 72, 72, 72)),
    ("ca,bc->ba", (5136, 5120, 5136)),
    ("dca,cbd->ba", (312, 296, 296, 312)),
    ("dac,bcd->ba", (312, 296, 312, 312)),
    ("dca,bd->cba", (312, 296, 296, 312)),
    ("cda,db->cba", (312, 312, 296, 296)),
    ("ceda,dbe->cba", (72, 72, 72, 72, 72)),
    ("fbea,ecfd->dcba", (72, 72, 72, 72, 72, 72)),
    ("fbea,cedf->dcba", (72, 72, 72, 72, 72, 72)),
    ("dfae,cebf->dcba", (72, 72, 72, 72, 72, 72)),
    ("aged,cbfg->fedcba", (24, 16, 16, 24, 16, 16, 24)),
    ("bged,cafg->fedcba", (24, 16, 16, 24, 16, 16, 24)),
    ("cged,bafg->fedcba", (24, 16, 16, 24, 16, 16, 24)),
    ("bgfd,caeg->fedcba", (24, 16, 16, 24, 16, 16, 24)),
]

# (m, n, k) of products from Baidu Research's DeepBench (Apache-2.0), by row-major spec.
# fmt: off
DEEPBENCH = {
    "km,nk->nm": [
        (35, 1500, 2048), (35, 1500, 2560), (35, 8457, 2560), (512, 16, 512), (512, 1500, 2048),
        (512, 1500, 2560), (512, 24000, 1536), (512, 24000, 2816), (1024, 1, 500000), (1024, 4, 512),
        (1024, 4, 500000), (1024, 16, 500000), (1024, 700, 512), (1024, 1500, 2816), (1024, 3000, 2560),
        (1024, 6000, 2048), (1024, 6000, 2560), (1024, 6000, 2816), (1024, 48000, 2048), (1760, 64, 1760),
        (1760, 128, 1760), (2048, 128, 2048), (3072, 4, 1024), (3072, 128, 1024), (3072, 1500, 1024),
        (3072, 3000, 1024), (3072, 48000, 1024), (4224, 1, 128), (4608, 4, 1536), (4608, 32, 1536),
        (4608, 6000, 1536), (5124, 700, 2560), (5124, 9124, 1760), (6144, 3000, 2048), (7680, 4, 2560),
        (7680, 16, 2560), (7680, 1500, 2560), (8448, 4, 2816), (8448, 24000, 2816), (8448, 48000, 2816),
    ],
    "mk,nk->nm": [
        (35, 8457, 4096), (512, 24000, 1536), (512, 48000, 2560), (512, 48000, 2816), (1024, 8, 500000),
        (1024, 16, 500000), (1024, 48000, 1536), (2048, 16, 2048), (2048, 128, 2048), (2560, 64, 2560),
        (4096, 64, 4096), (4096, 7000, 4096), (4608, 16, 1536), (6144, 48000, 2048), (7680, 16, 2560),
        (7680, 128, 2560), (7680, 48000, 2560),
    ],
    "km,kn->nm": [
        (2048, 7133, 2048), (4096, 7133, 4096), (7680, 5481, 2560),
    ],
}
# fmt: on

# Contractions of the kinds that applications run, at plausible sizes that a language model chose. Extents follow the
# modes in the order of their first appearance.
APPLICATIONS = [
    ("protein folding: triangle update, outgoing", "ikc,jkc->ijc", (384, 384, 128, 384), "bf16"),
    ("protein folding: outer product mean", "sic,sjd->ijcd", (512, 256, 32, 256, 32), "bf16"),
    ("latent attention: absorb the query", "bhd,hdc->bhc", (64, 128, 128, 512), "bf16"),
    ("attention: weights times values", "bhqk,bkhd->bqhd", (8, 12, 512, 512, 64), "f16"),
    ("attention: grouped-query decoding", "bgrd,bgkd->bgrk", (32, 8, 4, 128, 4096), "bf16"),
    ("window attention scores", "whqd,whkd->whqk", (4096, 3, 49, 32, 49), "f16"),
    ("relative positions in image attention", "bhwc,hkc->bhwk", (16, 64, 64, 80, 64), "bf16"),
    ("segmentation masks", "bqc,bchw->bqhw", (4, 100, 256, 256, 256), "f16"),
    ("1x1 convolution, channels first", "bchw,oc->bohw", (64, 512, 28, 28, 128), "f16"),
    ("Fourier neural operator, 2-d", "bixy,ioxy->boxy", (32, 64, 32, 32, 64), "c64"),
    ("state-space model: chunk scores", "bclhn,bcshn->bchls", (4, 16, 256, 8, 128, 256), "bf16"),
    ("state-space model: one step", "bhpn,bhn->bhp", (64, 80, 64, 128), "f32"),
    ("linear attention state", "bnhd,bnhe->bhde", (8, 4096, 16, 64, 64), "bf16"),
    ("3x3 matrices", "bij,bjk->bik", (2000000, 3, 3, 3), "f32"),
    ("8x8 matrices", "bij,bjk->bik", (200000, 8, 8, 8), "f64"),
    ("16x16 matrices", "bij,bjk->bik", (100000, 16, 16, 16), "f16"),
    ("lattice QCD: 3x3 complex links", "xab,xbc->xac", (1048576, 3, 3, 3), "c128"),
    ("spectral elements: first direction", "eijk,li->eljk", (32768, 8, 8, 8, 8), "f64"),
    ("finite elements: stiffness", "eqid,eqjd->eij", (50000, 27, 27, 3, 27), "f64"),
    ("equivariant network: tensor product", "zui,zj,ijk->zuk", (20000, 128, 9, 9, 9), "f32"),
    ("quantum circuit: two-qubit gate", "aibjc,klij->akblc", (256, 2, 128, 2, 512, 2, 2), "c64"),
    (
        "tensor network: many modes of 2",
        "abcdefghijklmnopqrstuvwx,ycAgBkCoDsEw->abdefhijlmnpqrtuvxyABCDE",
        (2,) * 30,
        "c64",
    ),
    ("DMRG: environment", "awb,asc->wbsc", (1024, 5, 1024, 2, 1024), "c128"),
    ("coupled cluster: ladder", "ijcd,abcd->ijab", (21, 21, 93, 93, 93, 93), "f64"),
    ("density fitting: half transform", "Pij,jk->Pik", (1500, 400, 400, 50), "f64"),
    ("density fitting: Coulomb", "Pij,ij->P", (1500, 400, 400), "f64"),
    ("low-rank adapter", "mk,rk,nr->mn", (8192, 4096, 16, 4096), "bf16"),
    ("bilinear layer", "bi,oij,bj->bo", (4096, 256, 128, 256), "bf16"),
    ("tensor decomposition: MTTKRP", "ijk,jr,kr->ir", (512, 512, 512, 32), "f32"),
    ("recommender: feature interactions", "bid,bjd->bij", (32768, 27, 128, 27), "f16"),
    ("row-wise dot products", "bi,bi->b", (262144, 128), "bf16"),
    ("experts, fixed capacity", "ecd,edf->ecf", (64, 160, 2048, 1408), "bf16"),
]

# The kinds of APPLICATIONS that fill no tensor-core tile, with other extents, types and orders of modes.
APPLICATION_VARIANTS = [
    ("triangle update, incoming", "kic,kjc->ijc", (256, 256, 64, 256), "bf16"),
    ("triangle update, batched", "bikc,bjkc->bijc", (2, 200, 200, 96, 200), "f16"),
    ("Fourier operator, 1-d", "bix,iox->box", (64, 32, 4096, 32), "c64"),
    ("Fourier operator, 3-d", "bixyz,ioxyz->boxyz", (10, 20, 24, 24, 24, 20), "c64"),
    ("2x2 matrices", "bij,bjk->bik", (4000000, 2, 2, 2), "f32"),
    ("4x4 complex matrices", "bij,bkj->bik", (500000, 4, 4, 4), "c64"),
    ("5x7x6 matrices", "bij,bjk->bki", (500000, 5, 7, 6), "f32"),
    ("3x3 matrices, batch fastest", "ijb,jkb->ikb", (3, 3, 2000000, 3), "f64"),
    ("3x3 matrices on vectors", "bij,bj->bi", (4000000, 3, 3), "f32"),
    ("16x16 matrices in f32", "bij,bjk->bik", (100000, 16, 16, 16), "f32"),
    ("12x12 complex matrices", "bji,bjk->bik", (50000, 12, 12, 12), "c128"),
    ("32x32 matrices", "bij,bjk->bik", (20000, 32, 32, 32), "f32"),
    ("32x32 complex matrices", "bij,bjk->bik", (10000, 32, 32, 32), "c64"),
    ("64x64 matrices", "bij,bjk->bik", (5000, 64, 64, 64), "f32"),
    ("spectral elements: last direction", "eijk,lk->eijl", (20000, 10, 10, 10, 10), "f64"),
    ("spectral elements: middle direction", "eijk,lj->eilk", (50000, 7, 7, 7, 7), "f32"),
    ("equivariant linear layer", "zui,uv->zvi", (200000, 32, 3, 32), "f32"),
    ("one-qubit gate, last qubit", "ai,ki->ak", (1 << 24, 2, 2), "c64"),
    ("two-qubit gate, near the end", "aibjc,klij->akblc", (1 << 20, 2, 2, 2, 2, 2, 2), "c128"),
    ("three-qubit gate", "aibjckd,lmnijk->albmcnd", (16, 2, 64, 2, 128, 2, 32, 2, 2, 2), "c64"),
    ("many modes of 2, reordered", "abcdefghijklmnopqrstuvw,AwBdChDr->vutsAqponmlkjiBgfeCcbaD", (2,) * 27, "c64"),
    ("complex dot product", "k,k->", (1 << 24,), "c128"),
    ("complex matrix on a vector", "mk,k->m", (4096, 4096), "c64"),
    ("complex rows, each with its own", "bk,bk->b", (200000, 64), "c64"),
    ("complex pointwise product", "mn,mn->mn", (4096, 2048), "c64"),
]
