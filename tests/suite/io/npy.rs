//! NumPy's files.

use tapegrad::{io, prelude::*};
use tempfile::tempdir;

use crate::support::*;

#[test]
fn what_numpy_saved_loads() {
    use DType::*;
    let signed =
        [("f4", F32), ("f2-big", F16), ("f8", F64), ("i1", I32), ("i2-big", I32), ("i8", I64)];
    let others = [("i4-fortran", I32), ("u1", U8), ("u2", I32), ("u4", I64), ("u8", I64)];
    for device in both() {
        for (name, dtype) in signed.into_iter().chain(others) {
            let loaded = io::load_npy(format!("tests/fixtures/npy/{name}.npy"), &device);
            if dtype == F64 && device.is_gpu() {
                assert_fails(loaded, "load it on the CPU");
                continue;
            }
            let (loaded, two) = (loaded.unwrap(), if name.starts_with('u') { 2.0 } else { -2.0 });
            assert_eq!((loaded.dtype(), loaded.shape()), (dtype, &[2, 3][..]), "{name}");
            assert_values(&loaded, &[0.0, 1.0, two, 100.0, 4.0, 5.0], 0.0);
        }
    }
}

#[test]
fn a_saved_file_is_numpys_byte_for_byte() {
    let folder = tempdir().unwrap();
    let ours = &folder.path().join("x.npy");
    for name in ["f4", "f8", "i8", "u1"] {
        let theirs = &format!("tests/fixtures/npy/{name}.npy");
        io::save_npy(ours, &io::load_npy(theirs, &Device::cpu()).unwrap()).unwrap();
        assert_eq!(std::fs::read(ours).unwrap(), std::fs::read(theirs).unwrap());
    }
}

#[test]
fn other_writers_spellings_of_a_header_load() {
    let folder = tempdir().unwrap();
    let path = &folder.path().join("x.npy");
    for text in [
        "{'descr': '|u1', 'fortran_order': False, 'shape': (1L, 2L), }",
        "{'shape':(1,2,),'fortran_order':False,'descr':'<u1'}",
        "{\"descr\" : \"=u1\",\r\n \"fortran_order\": True, \"shape\": ( 1, 2 ) ,\n}  \n",
    ] {
        let len = (text.len() as u32).to_le_bytes();
        for start in [[&[1, 0], &len[..2]].concat(), [&[3, 0], &len[..]].concat()] {
            std::fs::write(path, [b"\x93NUMPY", &*start, text.as_bytes(), &[7, 9]].concat())
                .unwrap();
            let loaded = io::load_npy(path, &Device::cpu()).unwrap();
            assert_eq!((loaded.shape(), doubles(&loaded)), (&[1, 2][..], vec![7.0, 9.0]));
        }
    }
}

#[test]
fn every_dtype_and_shape_survives_a_round_trip() {
    use DType::*;
    let (folder, device) = (tempdir().unwrap(), &Device::cpu());
    let (path, x) = (folder.path().join("x.npy"), Tensor::arange(0, 6, 1, device).reshape([2, 3]));
    for dtype in [F32, F64, F16, BF16, I32, I64, U8, Bool] {
        let x = x.to_dtype(dtype);
        for tensor in [x.t(), x.select(0, 1), x.slice(s![1, 1]), x.narrow(0, 0, 0)] {
            io::save_npy(&path, &tensor).unwrap();
            let loaded = io::load_npy(&path, device).unwrap();
            assert_eq!(loaded.dtype(), if dtype == BF16 { F32 } else { dtype });
            assert_close(&loaded, &tensor, 0.0, "reloaded");
        }
    }
}

#[test]
fn what_is_not_a_whole_array_is_refused_with_its_cause() {
    let file = |element: &str, shape: &str, data: &[u8]| {
        let text = format!("{{'descr': {element}, 'fortran_order': False, 'shape': {shape}}}\n");
        [&b"\x93NUMPY\x01\0"[..], &(text.len() as u16).to_le_bytes(), text.as_bytes(), data]
            .concat()
    };
    let (folder, whole) = (tempdir().unwrap(), file("'<f4'", "(2,)", &[0; 8]));
    for (contents, cause) in [
        (vec![], "the file is empty"),
        (b"PK\x03\x04".into(), "a zip archive"),
        (whole[..7].into(), "truncated"),
        (whole[..30].into(), "truncated"),
        (whole[..whole.len() - 1].into(), "truncated"),
        (file("'<f4'", "(2,)", &[0; 9]), "1 bytes follow"),
        (file("'<f4'", "(1000000000000,)", &[]), "truncated"),
        (file("'<f4'", "(4294967296, 4294967296)", &[]), "too large"),
        (file("'<f4'", "(-1,)", &[]), "the header is invalid"),
        (file("'<f4'", "(1 2,)", &[0; 48]), "the header is invalid"),
        (file("'<f4'", "(2)2", &[0; 8]), "the header is invalid"),
        (file("4", "(2,)", &[0; 8]), "its descr is 4"),
        (b"\x93NUMPY\x04\0".into(), "version 4"),
        (file("'<c32'", "(1,)", &[0; 32]), "cannot hold its elements, '<c32'"),
        (file("'|O'", "(1,)", &[0; 8]), "cannot hold its elements"),
        (file(&"[".repeat(5000), "(1,)", &[]), "records"),
        (file("'<u8'", "(1,)", &[0xff; 8]), "too large for i64"),
        (b"\x93NUMPY\x02\0\xff\xff\xff\xff".into(), "over the limit"),
    ] {
        std::fs::write(folder.path().join("x.npy"), contents).unwrap();
        assert_fails(io::load_npy(folder.path().join("x.npy"), &Device::cpu()), cause);
    }
}
